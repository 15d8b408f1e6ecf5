store(filter(a, j = 0), b);
store(filter(a, j = 1), b);
scan(b@1);
scan(b);
---
<v: int32> [i=0:1:0:2; j=0:2:0:3]
i  j   v
-  -  --
0  0   0
1  0  10
<v: int32> [i=0:1:0:2; j=0:2:0:3]
i  j   v
-  -  --
0  1   1
1  1  11

-- A declared array keeps its names, types and chunks.
CREATE ARRAY c <x: double> [r=0:*:0:4; c=0:2:0:3];
store(a, c);
store(a, c);
scan(c);
---
<x: float64> [r=0:*:0:4; c=0:2:0:3]
r  c   x
-  -  --
0  0   0
0  1   1
0  2   2
1  0  10
1  1  11
1  2  12

-- Dimensions go by position.
store(subarray(a, 0, 0, 1, 1), square);
store(transpose(square), square);
scan(square);
---
<v: int32> [i=0:1:0:2; j=0:1:0:2]
i  j   v
-  -  --
0  0   0
0  1  10
1  0   1
1  1  11

-- An array with cells is replaced by one that does not fit it.
store(p, b);
scan(b);
---
<n: int64 DEFAULT 0, w: float64> [x=1:5:0:2]
x     n     w
-  ----  ----
1     4   0.5
2  NULL   1.5
4     1  NULL
5     4   2.5

CREATE ARRAY d <x: double> [r=1:2; c=0:2];
store(a, d);
---
QueryError: store: a is <v: int32> [i=0:1:0:1; j=0:2:0:2], which does not fit d <x: float64> [r=1:2:0:2; c=0:2:0:3]; use redimension or insert, or remove the array first

CREATE ARRAY e <x: int8> [day=0:2; site=0:1];
store(build(t, 0.5), e);
---
DataError: 0.5 cannot be held as int8

scan(store(a, f));
---
QueryError: scan: store: it is a statement, and cannot stand inside an operator, a query or EXPLAIN; run store(array, name) on its own

store(a, b@1);
---
QueryError: store: the arguments are wrong; write store(array, name)
