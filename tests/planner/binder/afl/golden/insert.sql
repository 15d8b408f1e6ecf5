-- By position, whatever the names.
insert(build(<w: int32> [j=1:1; i=0:1], -1 - i), a);
scan(a);
---
<v: int32> [i=0:1:0:1; j=0:2:0:2]
i  j   v
-  -  --
0  0   0
0  1   1
0  2   2
1  0  -1
1  1  -2
1  2  12

-- An unbounded dimension grows.
CREATE ARRAY g <n: int64, w: double> [k=0:*];
insert(p, g);
scan(g);
---
<n: int64, w: float64> [k=0:*:0:65536]
k     n     w
-  ----  ----
1     4   0.5
2  NULL   1.5
4     1  NULL
5     4   2.5

-- By label where both have labels, and otherwise by coordinate.
insert(u, t);
insert(build(<v: double> [i=0:0; j=1:1], -1), t);
scan(t);
---
<v: float64> [day=0:*:0:3; site=0:1:0:2]
       day  site    v
----------  ----  ---
2024-01-30  oslo    0
2024-01-30  lima   -1
2024-01-31  oslo   10
2024-01-31  lima   11
2024-02-01  oslo   20
2024-02-01  lima   21
2024-02-02  oslo  100
2024-02-02  lima  101

insert(build(<v: int32> [i=2:2; j=0:0], 1), a);
---
DataError: 2 is outside the dimension i=0:1

insert(p, a);
---
QueryError: insert: p is <n: int64 DEFAULT 0, w: float64> [x=1:5:0:2], but a <v: int32> [i=0:1:0:1; j=0:2:0:2] has another number of dimensions or attributes; use redimension or project
