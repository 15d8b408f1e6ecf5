rename(a, b);
slice(b, i, 0);
---
<v: int32> [j=0:2:0:3]
j  v
-  -
0  0
1  1
2  2

rename(b, p);
---
ConflictError: 'p' already exists; drop it, or choose another name

rename(b);
---
QueryError: rename: the arguments are wrong; write rename(name, new_name)
