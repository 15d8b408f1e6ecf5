project(p, w);
---
<w: float64> [x=1:5:0:5]
x     w
-  ----
1   0.5
2   1.5
4  NULL
5   2.5

project(p, w, n);
---
<w: float64, n: int64 DEFAULT 0> [x=1:5:0:5]
x     w     n
-  ----  ----
1   0.5     4
2   1.5  NULL
4  NULL     1
5   2.5     4

project(apply(a, w, -v), w);
---
<w: int64> [i=0:1:0:2; j=0:2:0:3]
i  j    w
-  -  ---
0  0    0
0  1   -1
0  2   -2
1  0  -10
1  1  -11
1  2  -12

project(p, x);
---
QueryError: project: 'x' is not an attribute; write project(array, attribute, ...)

project(p, n, n);
---
QueryError: project: the result would have the name 'n' twice; give one of them another
