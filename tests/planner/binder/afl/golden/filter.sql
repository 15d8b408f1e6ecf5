filter(a, v % 2 = 0);
---
<v: int32> [i=0:1:0:2; j=0:2:0:3]
i  j   v
-  -  --
0  0   0
0  2   2
1  0  10
1  2  12

-- The shape stays, and NULL is not true.
filter(p, x > 1 AND n > 0);
---
<n: int64 DEFAULT 0, w: float64> [x=1:5:0:5]
x  n     w
-  -  ----
4  1  NULL
5  4   2.5

filter(t, month(day) = 1 AND site = 'lima');
---
<v: float64> [day=0:2:0:3; site=0:1:0:2]
       day  site   v
----------  ----  --
2024-01-30  lima   1
2024-01-31  lima  11

filter(a, j <> 1);
---
<v: int32> [i=0:1:0:2; j=0:2:0:3]
i  j   v
-  -  --
0  0   0
0  2   2
1  0  10
1  2  12

filter(s, i < 5 AND v > 1);
---
<v: int32 DEFAULT 0> [i=0:99999:0:100000; j=0:99999:0:100000]
i      j  v
-  -----  -
0      1  2
1  70000  4

filter(a, avg(v) > 0);
---
QueryError: filter: an aggregate such as avg cannot stand in filter
