-- The last block may be short.
regrid(a, 2, 2, sum(v), count(*));
---
<v_sum: int64, count: int64 DEFAULT 0> [i=0:0:0:1; j=0:1:0:2]
i  j  v_sum  count
-  -  -----  -----
0  0     22      4
0  1     14      2

regrid(p, 2, sum(n), avg(w));
---
<n_sum: int64 DEFAULT 0, w_avg: float64> [x=1:3:0:3]
x  n_sum  w_avg
-  -----  -----
1      4      1
2      1   NULL
3      4    2.5

-- A block has its first label.
regrid(t, 2, 1, avg(v));
---
<v_avg: float64> [day=0:1:0:2; site=0:1:0:2]
       day  site  v_avg
----------  ----  -----
2024-01-30  oslo      5
2024-01-30  lima      6
2024-02-01  oslo     20
2024-02-01  lima     21

regrid(s, 50000, 50000, sum(v));
---
<v_sum: int64 DEFAULT 0> [i=0:1:0:2; j=0:1:0:2]
i  j  v_sum
-  -  -----
0  0      3
0  1      4
1  0      8

store(regrid(between(a, 0, 0, 1, 1), 2, 2, avg(v)), coarse);
scan(coarse);
---
<v_avg: float64> [i=0:0:0:1; j=0:1:0:2]
i  j  v_avg
-  -  -----
0  0    5.5

regrid(a, 2, sum(v));
---
QueryError: regrid: a has 2 dimension(s), so it needs 2 number(s), not 1; write regrid(array, block length, ..., aggregate(attribute) [AS name], ...)

regrid(a, 0, 1, sum(v));
---
QueryError: regrid: a block length is a whole number of at least 1, not 0; write regrid(array, block length, ..., aggregate(attribute) [AS name], ...)

regrid(a, 1, 1, sum(v), 5, 5);
---
QueryError: regrid: chunk lengths or a method after the aggregates are not supported; write regrid(array, block length, ..., aggregate(attribute) [AS name], ...)
