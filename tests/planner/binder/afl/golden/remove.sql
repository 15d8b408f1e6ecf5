remove(p);
scan(p);
---
NotFoundError: scan: there is no array or model 'p'; choose from a, s, t, u

remove(p);
---
NotFoundError: there is no array or model 'p'; choose from a, s, t, u

remove('a');
---
QueryError: remove: the arguments are wrong; write remove(name)
