-- Along the first dimension, unless another is named.
cumulate(a, sum(v));
cumulate(a, sum(v), j);
---
<v_sum: int64> [i=0:1:0:2; j=0:2:0:3]
i  j  v_sum
-  -  -----
0  0      0
0  1      1
0  2      2
1  0     10
1  1     12
1  2     14
<v_sum: int64> [i=0:1:0:2; j=0:2:0:3]
i  j  v_sum
-  -  -----
0  0      0
0  1      1
0  2      3
1  0     10
1  1     21
1  2     33

cumulate(p, sum(n), count(*), max(w), var(w));
---
<n_sum: int64, count: int64, w_max: float64, w_var: float64> [x=1:5:0:5]
x  n_sum  count  w_max  w_var
-  -----  -----  -----  -----
1      4      1    0.5   NULL
2      4      2    1.5    0.5
4      5      3    1.5    0.5
5      9      4    2.5      1

cumulate(t, avg(v), day);
---
<v_avg: float64> [day=0:2:0:3; site=0:1:0:2]
       day  site  v_avg
----------  ----  -----
2024-01-30  oslo      0
2024-01-30  lima      1
2024-01-31  oslo      5
2024-01-31  lima      6
2024-02-01  oslo     10
2024-02-01  lima     11

cumulate(s, sum(v), i);
---
<v_sum: int64> [i=0:99999:0:100000; j=0:99999:0:100000]
    i      j  v_sum
-----  -----  -----
    0      0      1
    0      1      2
    1  70000      4
99999      1     10

cumulate(build(<v: int64> [i=0:2], 4611686018427387904), sum(v));
---
<v_sum: int64> [i=0:2:0:3]
DataError: a sum overflows int64; cast its argument to double

cumulate(a, j);
---
QueryError: cumulate: it needs an aggregate here, such as avg(v) or count(*); write cumulate(array, aggregate(attribute) [AS name], ... [, dimension])
