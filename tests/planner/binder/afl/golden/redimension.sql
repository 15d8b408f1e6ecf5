redimension(apply(a, k, 5 - i - 2 * j), <v: int32, i: int64> [k=0:*]);
---
<v: int32, i: int64> [k=0:*:0:65536]
k   v  i
-  --  -
0  12  1
1   2  0
2  11  1
3   1  0
4  10  1
5   0  0

redimension(a, <v: double> [j=-1:3; i=0:1]);
---
<v: float64> [j=-1:3:0:5; i=0:1:0:2]
j  i   v
-  -  --
0  0   0
0  1  10
1  0   1
1  1  11
2  0   2
2  1  12

-- A cell whose new coordinate is NULL is left out.
redimension(p, <total: double, count: int64> [n=0:4], sum(w) AS total, count(*));
---
<total: float64, count: int64 DEFAULT 0> [n=0:4:0:5]
n  total  count
-  -----  -----
1   NULL      1
4      3      2

redimension(t, <v_max: double> [site=0:1], max(v));
---
<v_max: float64> [site=0:1:0:2]
site  v_max
----  -----
oslo     20
lima     21

redimension(p, <x: int64> [n=0:4]);
---
<x: int64> [n=0:4:0:5]
DataError: redimension: two cells go to (n=4); add an aggregate, a new dimension to number them, or the argument false to keep the first

redimension(p, <x: int64> [n=0:4], false);
---
<x: int64> [n=0:4:0:5]
n  x
-  -
1  4
4  1

-- A new dimension numbers the cells that collide.
redimension(p, <x: int64> [n=0:4; copy=1:*]);
---
<x: int64> [n=0:4:0:5; copy=1:*:0:13107]
n  copy  x
-  ----  -
1     1  4
4     1  1
4     2  5

-- Where both have labels, those are matched.
redimension(subarray(t, 2, 0, 2, 1), concat(u, t));
---
<v: float64> [day=0:3:0:4; site=0:1:0:2]
       day  site   v
----------  ----  --
2024-02-01  lima  21
2024-02-01  oslo  20

redimension(s, <i: int64, j: int64> [v=1:8]);
---
<i: int64, j: int64> [v=1:8:0:8]
v      i      j
-  -----  -----
1      0      0
2      0      1
4      1  70000
8  99999      1

redimension(p, <x: int64> [n=0:3], false);
---
DataError: redimension: 4 is outside the dimension n=0:3

redimension(p, <w: double, count: int64> [n=0:4], count(*));
---
QueryError: redimension: the attribute 'w' needs an aggregate too, such as min(w) AS w
