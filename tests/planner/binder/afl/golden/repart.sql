store(repart(a, <v: int32> [i=0:1:0:2; j=0:2:0:1]), b);
scan(b);
---
<v: int32> [i=0:1:0:2; j=0:2:0:1]
i  j   v
-  -  --
0  0   0
0  1   1
0  2   2
1  0  10
1  1  11
1  2  12

repart(t, <v: double> [day=0:*:0:2; site=0:1:0:1]);
---
<v: float64> [day=0:*:0:2; site=0:1:0:1]
       day  site   v
----------  ----  --
2024-01-30  oslo   0
2024-01-30  lima   1
2024-01-31  oslo  10
2024-01-31  lima  11
2024-02-01  oslo  20
2024-02-01  lima  21

repart(a, <v: int32> [i=0:2; j=0:1]);
---
QueryError: repart: a is <v: int32> [i=0:1:0:1; j=0:2:0:2], and only its chunks may change; use reshape or redimension
