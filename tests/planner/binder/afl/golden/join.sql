-- Dimensions pair up by position. A name that is taken gains an underscore.
join(a, build(<v: double> [r=1:4; c=1:4], r / c));
---
<v: int32, v_: float64> [i=1:1:0:1; j=1:2:0:2]
i  j   v   v_
-  -  --  ---
1  1  11    1
1  2  12  0.5

-- Only cells that both have.
join(p, filter(p, n > 1));
---
<n: int64, w: float64, n_: int64, w_: float64> [x=1:5:0:5]
x  n    w  n_   w_
-  -  ---  --  ---
1  4  0.5   4  0.5
5  4  2.5   4  2.5

project(apply(join(a AS x, apply(a, w, 2) AS y), d, x.v * y.w + y.v), d);
---
<d: int64> [i=0:1:0:2; j=0:2:0:3]
i  j   d
-  -  --
0  0   0
0  1   3
0  2   6
1  0  30
1  1  33
1  2  36

-- By label.
ALTER ARRAY u SET LABELS OF day = [DATE '2024-01-31'];
join(t, u);
---
<v: float64, v_: float64> [day=1:1:0:1; site=0:1:0:2]
       day  site   v   v_
----------  ----  --  ---
2024-01-31  oslo  10  100
2024-01-31  lima  11  101

-- By coordinate, where only one has labels.
join(a, t);
---
<v: int32, v_: float64> [i=0:1:0:2; j=0:1:0:2]
         i  j      v  v_
----------  ----  --  --
2024-01-30  oslo   0   0
2024-01-30  lima   1   1
2024-01-31  oslo  10  10
2024-01-31  lima  11  11

join(a, p);
---
QueryError: join: a has 2 dimension(s) and p has 1, but they need the same number; use cross_join
