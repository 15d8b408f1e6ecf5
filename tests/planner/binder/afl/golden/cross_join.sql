cross_join(a, aggregate(a, avg(v), j) AS m, a.j, m.j);
---
<v: int32, v_avg: float64> [i=0:1:0:2; j=0:2:0:3]
i  j   v  v_avg
-  -  --  -----
0  0   0      5
0  1   1      6
0  2   2      7
1  0  10      5
1  1  11      6
1  2  12      7

cross_join(slice(a, i, 1), build(<w: bool> [j=5:6], j = 5));
---
<v: int32, w: bool> [j=0:2:0:3; j_=5:6:0:2]
j  j_   v      w
-  --  --  -----
0   5  10   true
0   6  10  false
1   5  11   true
1   6  11  false
2   5  12   true
2   6  12  false

cross_join(t, slice(u, day, 0) AS b, site, b.site);
---
<v: float64, v_: float64> [day=0:2:0:3; site=0:1:0:2]
       day  site   v   v_
----------  ----  --  ---
2024-01-30  oslo   0  100
2024-01-30  lima   1  101
2024-01-31  oslo  10  100
2024-01-31  lima  11  101
2024-02-01  oslo  20  100
2024-02-01  lima  21  101

-- Zero times any weight is zero.
project(apply(cross_join(s, build(<w: double> [k=0:99999], k / 2), j, k), x, v * w), x);
---
<x: float64 DEFAULT 0> [i=0:99999:0:100000; j=0:99999:0:100000]
    i      j       x
-----  -----  ------
    0      0       0
    0      1       1
    1  70000  140000
99999      1       4

cross_join(a, p, i);
---
QueryError: cross_join: dimensions come in pairs, the left array's first; write cross_join(left [AS a], right [AS b], a.dimension, b.dimension, ...)

cross_join(a, p, x, i);
---
QueryError: cross_join: a has no dimension 'x'; choose from i, j; write cross_join(left [AS a], right [AS b], a.dimension, b.dimension, ...)
