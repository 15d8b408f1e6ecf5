-- The first's cell wins, even with NULL in it.
merge(p, apply(build(<n: int64> [x=0:3], -1), w, -1e0));
---
<n: int64, w: float64> [x=0:5:0:6]
x     n     w
-  ----  ----
0    -1    -1
1     4   0.5
2  NULL   1.5
3    -1    -1
4     1  NULL
5     4   2.5

merge(filter(a, v > 10), filter(a, v = 0), build(a, 99));
---
<v: int32> [i=0:1:0:2; j=0:2:0:3]
i  j   v
-  -  --
0  0   0
0  1  99
0  2  99
1  0  99
1  1  11
1  2  12

merge(t, u);
---
<v: float64> [day=0:3:0:4; site=0:1:0:2]
       day  site    v
----------  ----  ---
2024-01-30  oslo    0
2024-01-30  lima    1
2024-01-31  oslo   10
2024-01-31  lima   11
2024-02-01  oslo   20
2024-02-01  lima   21
2024-02-02  oslo  100
2024-02-02  lima  101

merge(filter(s, v > 2), project(apply(s, w, CAST(-v AS int32)), w));
---
<v: int32 DEFAULT 0> [i=0:99999:0:100000; j=0:99999:0:100000]
    i      j   v
-----  -----  --
    0      0  -1
    0      1  -2
    1  70000   4
99999      1   8

merge(a, t);
---
QueryError: merge: the attributes of a are int32 but those of t are float64; make them alike with apply and project

merge(t, build(<v: double> [i=0:3; j=0:1], 0));
---
DataError: merge: only one side has labels for 'day', and they do not cover all of day=0:3
