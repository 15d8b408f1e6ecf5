concat(a, subarray(a, 0, 0, 0, 2));
---
<v: int32> [i=0:2:0:3; j=0:2:0:3]
i  j   v
-  -  --
0  0   0
0  1   1
0  2   2
1  0  10
1  1  11
1  2  12
2  0   0
2  1   1
2  2   2

concat(p, p);
---
<n: int64 DEFAULT 0, w: float64> [x=1:10:0:10]
 x     n     w
--  ----  ----
 1     4   0.5
 2  NULL   1.5
 4     1  NULL
 5     4   2.5
 6     4   0.5
 7  NULL   1.5
 9     1  NULL
10     4   2.5

-- The other dimensions are matched by label.
concat(t, u);
---
<v: float64> [day=0:3:0:4; site=0:1:0:2]
       day  site    v
----------  ----  ---
2024-01-30  oslo    0
2024-01-30  lima    1
2024-01-31  oslo   10
2024-01-31  lima   11
2024-02-01  oslo   20
2024-02-01  lima   21
2024-02-02  oslo  100
2024-02-02  lima  101

concat(s, s);
---
<v: int32 DEFAULT 0> [i=0:199999:0:200000; j=0:99999:0:100000]
     i      j  v
------  -----  -
     0      0  1
     0      1  2
     1  70000  4
 99999      1  8
100000      0  1
100000      1  2
100001  70000  4
199999      1  8

concat(t, t);
---
DataError: concat: both arrays have day='2024-01-30'; use merge

concat(a, transpose(a));
---
QueryError: concat: j=0:2 of a and i=0:1 of transpose(a) must have the same length
