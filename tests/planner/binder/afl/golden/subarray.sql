-- The origin moves to 0.
subarray(a, 1, 1, 1, 2);
---
<v: int32> [i=0:0:0:1; j=0:1:0:2]
i  j   v
-  -  --
0  0  11
0  1  12

subarray(p, 2, NULL);
---
<n: int64 DEFAULT 0, w: float64> [x=0:3:0:4]
x     n     w
-  ----  ----
0  NULL   1.5
2     1  NULL
3     4   2.5

subarray(t, 1, 'lima', NULL, 'lima');
---
<v: float64> [day=0:1:0:2; site=0:0:0:1]
       day  site   v
----------  ----  --
2024-01-31  lima  11
2024-02-01  lima  21

-- A number is a coordinate, and in quotes a label.
ALTER ARRAY a SET LABELS OF j = [2, 2.5, 3];
subarray(a, 0, 2, 0, 2);
subarray(a, 0, '2', 0, '2.7');
---
<v: int32> [i=0:0:0:1; j=0:0:0:1]
i  j  v
-  -  -
0  3  2
<v: int32> [i=0:0:0:1; j=0:1:0:2]
i    j  v
-  ---  -
0    2  0
0  2.5  1

subarray(s, 1, 1, NULL, NULL);
---
<v: int32 DEFAULT 0> [i=0:99998:0:99999; j=0:99998:0:99999]
    i      j  v
-----  -----  -
    0  69999  4
99998      0  8

subarray(a);
---
QueryError: subarray: a has 2 dimension(s), so it needs 4 bounds, not 0; write subarray(array, low, ..., high, ...)
