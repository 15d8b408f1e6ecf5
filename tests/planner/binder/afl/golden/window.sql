window(a, 0, 1, 1, 0, sum(v), count(*));
---
<v_sum: int64, count: int64> [i=0:1:0:2; j=0:2:0:3]
i  j  v_sum  count
-  -  -----  -----
0  0     10      2
0  1     22      4
0  2     26      4
1  0     10      1
1  1     21      2
1  2     23      2

-- Empty cells stay empty, and NULLs are passed over.
window(p, 1, 1, sum(n), avg(w), min(w), var(w));
---
<n_sum: int64, w_avg: float64, w_min: float64, w_var: float64> [x=1:5:0:5]
x  n_sum  w_avg  w_min  w_var
-  -----  -----  -----  -----
1      4      1    0.5    0.5
2      4      1    0.5    0.5
4      5    2.5    2.5   NULL
5      5    2.5    2.5   NULL

window(t, 1, 0, 0, 0, avg(v) AS smooth);
---
<smooth: float64> [day=0:2:0:3; site=0:1:0:2]
       day  site  smooth
----------  ----  ------
2024-01-30  oslo       0
2024-01-30  lima       1
2024-01-31  oslo       5
2024-01-31  lima       6
2024-02-01  oslo      15
2024-02-01  lima      16

window(s, 1, 1, 1, 1, sum(v));
window(s, 100000, 0, 0, 100000, sum(v));
---
<v_sum: int64> [i=0:99999:0:100000; j=0:99999:0:100000]
    i      j  v_sum
-----  -----  -----
    0      0      3
    0      1      3
    1  70000      4
99999      1      8
<v_sum: int64> [i=0:99999:0:100000; j=0:99999:0:100000]
    i      j  v_sum
-----  -----  -----
    0      0      3
    0      1      2
    1  70000      4
99999      1     14

window(a, 1, 1, sum(v));
---
QueryError: window: a has 2 dimension(s), so it needs 4 number(s), not 2; write window(array, before, after, ..., aggregate(attribute) [AS name], ...)

window(p, -1, 1, sum(n));
---
QueryError: window: a reach is a whole number of at least 0, not -1; write window(array, before, after, ..., aggregate(attribute) [AS name], ...)

window(p, 1, 1, median(w));
---
QueryError: window: median of float64 is not supported here; use count, sum, avg, min, max, var or stdev of numbers
