aggregate(a, sum(v), avg(v) AS mean, count(*));
---
<v_sum: int64, mean: float64, count: int64 DEFAULT 0> []
v_sum  mean  count
-----  ----  -----
   36     6      6

aggregate(a, max(v), j);
---
<v_max: int32> [j=0:2:0:3]
j  v_max
-  -----
0     10
1     11
2     12

-- The dimensions come in the order given.
aggregate(a, count(*), j, i);
---
<count: int64 DEFAULT 0> [j=0:2:0:3; i=0:1:0:2]
j  i  count
-  -  -----
0  0      1
0  1      1
1  0      1
1  1      1
2  0      1
2  1      1

aggregate(p, count(*), count(n), sum(n), var(w), stdev(w), median(w));
---
<count: int64 DEFAULT 0, n_count: int64 DEFAULT 0, n_sum: int64 DEFAULT 0, w_var: float64, w_stdev: float64, w_median: float64> []
count  n_count  n_sum  w_var  w_stdev  w_median
-----  -------  -----  -----  -------  --------
    4        3      9      1        1       1.5

aggregate(t, avg(v), site);
---
<v_avg: float64> [site=0:1:0:2]
site  v_avg
----  -----
oslo     10
lima     11

aggregate(s, sum(v), j);
---
<v_sum: int64 DEFAULT 0> [j=0:99999:0:100000]
    j  v_sum
-----  -----
    0      1
    1     10
70000      4

aggregate(a, prod(v));
---
QueryError: aggregate: the aggregate 'prod' is not supported; list('aggregates') gives those that are

aggregate(a, i);
---
QueryError: aggregate: it needs an aggregate, such as avg(v) or count(*); write aggregate(array, aggregate(attribute) [AS name], ..., dimension, ...)

aggregate(a, sum(v), v);
---
QueryError: aggregate: a has no dimension 'v'; choose from i, j; write aggregate(array, aggregate(attribute) [AS name], ..., dimension, ...)
