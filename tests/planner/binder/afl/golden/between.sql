-- The shape stays.
between(a, 0, 1, 0, 2);
---
<v: int32> [i=0:1:0:2; j=0:2:0:3]
i  j  v
-  -  -
0  1  1
0  2  2

-- NULL is open, and a bound may lie outside.
between(p, NULL, 4);
between(p, 4, 100);
---
<n: int64 DEFAULT 0, w: float64> [x=1:5:0:5]
x     n     w
-  ----  ----
1     4   0.5
2  NULL   1.5
4     1  NULL
<n: int64 DEFAULT 0, w: float64> [x=1:5:0:5]
x  n     w
-  -  ----
4  1  NULL
5  4   2.5

between(p, 4, 2);
---
<n: int64 DEFAULT 0, w: float64> [x=1:5:0:5]
x  n  w
-  -  -

-- Labels in order need not be hit; others must.
between(t, '2024-01-31', 'lima', DATE '2025-01-01', NULL);
---
<v: float64> [day=0:2:0:3; site=0:1:0:2]
       day  site   v
----------  ----  --
2024-01-31  lima  11
2024-02-01  lima  21

between(t, NULL, 'rome', NULL, NULL);
---
QueryError: between: 'site' has no positions labelled 'rome'; give another label, or a coordinate

between(s, 0, 1, 99998, NULL);
---
<v: int32 DEFAULT 0> [i=0:99999:0:100000; j=0:99999:0:100000]
i      j  v
-  -----  -
0      1  2
1  70000  4

between(a, 0, 1);
---
QueryError: between: a has 2 dimension(s), so it needs 4 bounds, not 2; write between(array, low, ..., high, ...)

between(a, 0, 0, 1, 1.5);
---
QueryError: between: 1.5 is not a coordinate of 'j', which is a whole number; write between(array, low, ..., high, ...)
