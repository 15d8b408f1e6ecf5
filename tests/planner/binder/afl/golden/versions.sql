insert(filter(a, v = 1), a);
store(filter(a, v > 1), a);
versions(a);
---
version  committed   cells
-------  ----------  -----
      1  (the time)      6
      2  (the time)      6
      3  (the time)      4

versions(nothing);
---
NotFoundError: there is no array or model 'nothing'; choose from a, p, s, t, u
