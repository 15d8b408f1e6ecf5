slice(a, j, 2);
---
<v: int32> [i=0:1:0:2]
i   v
-  --
0   2
1  12

slice(a, j, 1, i, 1);
---
<v: int32> []
 v
--
11

slice(p, x, 5);
---
<n: int64 DEFAULT 0, w: float64> []
n    w
-  ---
4  2.5

slice(t, site, 'lima');
slice(t, day, '2024-02-01');
---
<v: float64> [day=0:2:0:3]
       day   v
----------  --
2024-01-30   1
2024-01-31  11
2024-02-01  21
<v: float64> [site=0:1:0:2]
site   v
----  --
oslo  20
lima  21

slice(s, j, 1);
---
<v: int32 DEFAULT 0> [i=0:99999:0:100000]
    i  v
-----  -
    0  2
99999  8

slice(a, j, 3);
---
PositionError: slice: 3 is outside the dimension j=0:2

slice(a, k, 0);
---
QueryError: slice: a has no dimension 'k'; choose from i, j; write slice(array, dimension, coordinate, ...)

slice(t, site, 'rome');
---
QueryError: slice: 'site' has no positions labelled 'rome'; give another label, or a coordinate
