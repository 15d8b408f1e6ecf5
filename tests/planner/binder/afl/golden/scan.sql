scan(a);
---
<v: int32> [i=0:1:0:1; j=0:2:0:2]
i  j   v
-  -  --
0  0   0
0  1   1
0  2   2
1  0  10
1  1  11
1  2  12

-- An empty cell has no row, and a NULL has one.
scan(p);
---
<n: int64 DEFAULT 0, w: float64> [x=1:5:0:2]
x     n     w
-  ----  ----
1     4   0.5
2  NULL   1.5
4     1  NULL
5     4   2.5

scan(t);
---
<v: float64> [day=0:2:0:3; site=0:1:0:2]
       day  site   v
----------  ----  --
2024-01-30  oslo   0
2024-01-30  lima   1
2024-01-31  oslo  10
2024-01-31  lima  11
2024-02-01  oslo  20
2024-02-01  lima  21

-- A query's hidden dimensions show again.
scan((SELECT v FROM a WHERE j = 1));
---
<v: int32> [i=0:1:0:2; j=1:1:0:1]
i  j   v
-  -  --
0  1   1
1  1  11

scan(a, p);
---
QueryError: scan: it takes 1 argument(s), not 2; write scan(array)
