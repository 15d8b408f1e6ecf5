-- By the first attribute, NULL first, with ties in row-major order.
sort(p);
---
<n: int64 DEFAULT 0, w: float64> [n_=0:3:0:4]
n_     n     w
--  ----  ----
 0  NULL   1.5
 1     1  NULL
 2     4   0.5
 3     4   2.5

sort(p, n DESC, w DESC);
---
<n: int64 DEFAULT 0, w: float64> [n_=0:3:0:4]
n_     n     w
--  ----  ----
 0     4   2.5
 1     4   0.5
 2     1  NULL
 3  NULL   1.5

sort(p, w ASC NULLS LAST, 3);
---
<n: int64 DEFAULT 0, w: float64> [n_=0:3:0:3]
n_     n     w
--  ----  ----
 0     4   0.5
 1  NULL   1.5
 2     4   2.5
 3     1  NULL

sort(apply(t, place, site), site, v DESC);
---
<v: float64, place: text> [n=0:5:0:6]
n   v  place
-  --  -----
0  21  lima
1  11  lima
2   1  lima
3  20  oslo
4  10  oslo
5   0  oslo

sort(s, v DESC);
---
<v: int32 DEFAULT 0> [n=0:3:0:4]
n  v
-  -
0  8
1  4
2  2
3  1

sort(filter(a, v > 100));
---
<v: int32> [n=0:-1:0:1]
n  v
-  -

sort(a, z);
---
QueryError: sort: there is no dimension, attribute or column 'z'; choose from i, j, v
