transpose(a);
---
<v: int32> [j=0:2:0:3; i=0:1:0:2]
j  i   v
-  -  --
0  0   0
0  1  10
1  0   1
1  1  11
2  0   2
2  1  12

transpose(t, site, day);
---
<v: float64> [site=0:1:0:2; day=0:2:0:3]
site         day   v
----  ----------  --
oslo  2024-01-30   0
oslo  2024-01-31  10
oslo  2024-02-01  20
lima  2024-01-30   1
lima  2024-01-31  11
lima  2024-02-01  21

transpose(s);
---
<v: int32 DEFAULT 0> [j=0:99999:0:100000; i=0:99999:0:100000]
    j      i  v
-----  -----  -
    0      0  1
    1      0  2
    1  99999  8
70000      1  4

transpose(a, j);
---
QueryError: transpose: it needs all 2 dimensions of a, or none; write transpose(array [, dimension, ...])
