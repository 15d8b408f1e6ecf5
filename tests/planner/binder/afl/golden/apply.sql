apply(a, half, v / 2, column, j, more, half + 1);
---
<v: int32, half: float64, column: int64, more: float64> [i=0:1:0:2; j=0:2:0:3]
i  j   v  half  column  more
-  -  --  ----  ------  ----
0  0   0     0       0     1
0  1   1   0.5       1   1.5
0  2   2     1       2     2
1  0  10     5       0     6
1  1  11   5.5       1   6.5
1  2  12     6       2     7

-- A formula transforms the default.
apply(p, m, n + 1, known, iif(is_null(w), 0, 1));
---
<n: int64 DEFAULT 0, w: float64, m: int64 DEFAULT 1, known: int64 DEFAULT 0> [x=1:5:0:5]
x     n     w     m  known
-  ----  ----  ----  -----
1     4   0.5     5      1
2  NULL   1.5  NULL      1
4     1  NULL     2      0
5     4   2.5     5      1

apply(a, v, 1);
---
QueryError: apply: the result would have the name 'v' twice; give one of them another

apply(a, w);
---
QueryError: apply: it takes pairs of a new attribute's name and its formula; write apply(array, name, formula, ...)
