reshape(a, <v: int32> [r=1:3; c=1:2]);
---
<v: int32> [r=1:3:0:3; c=1:2:0:2]
r  c   v
-  -  --
1  1   0
1  2   1
2  1   2
2  2  10
3  1  11
3  2  12

reshape(p, <n: int64, w: double> [one=0:0; x=0:4]);
---
<n: int64 DEFAULT 0, w: float64> [one=0:0:0:1; x=0:4:0:5]
one  x     n     w
---  -  ----  ----
  0  0     4   0.5
  0  1  NULL   1.5
  0  3     1  NULL
  0  4     4   2.5

-- A dimension that stays whole keeps its labels.
reshape(t, <v: double> [day=0:2; one=0:0; site=0:1]);
---
<v: float64> [day=0:2:0:3; one=0:0:0:1; site=0:1:0:2]
       day  one  site   v
----------  ---  ----  --
2024-01-30    0  oslo   0
2024-01-30    0  lima   1
2024-01-31    0  oslo  10
2024-01-31    0  lima  11
2024-02-01    0  oslo  20
2024-02-01    0  lima  21

reshape(s, <v: int32> [k=0:9999999999]);
---
<v: int32 DEFAULT 0> [k=0:9999999999:0:10000000000]
         k  v
----------  -
         0  1
         1  2
    170000  4
9999900001  8

reshape(a, <v: int32> [k=0:6]);
---
QueryError: reshape: a has 6 cells, but the schema has 7; give each dimension an upper bound, so that the numbers agree

reshape(p, <n: int64> [k=0:4]);
---
QueryError: reshape: p has 2 attribute(s), but the schema has 1
