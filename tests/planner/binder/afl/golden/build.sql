build(<v: double> [i=-1:1], i / 2);
---
<v: float64> [i=-1:1:0:3]
 i     v
--  ----
-1  -0.5
 0     0
 1   0.5

-- An array lends its schema and labels.
build(t, iif(site = 'lima', month(day), NULL));
---
<v: float64> [day=0:2:0:3; site=0:1:0:2]
       day  site     v
----------  ----  ----
2024-01-30  oslo  NULL
2024-01-30  lima     1
2024-01-31  oslo  NULL
2024-01-31  lima     1
2024-02-01  oslo  NULL
2024-02-01  lima     2

build(<v: double> [i=0:*], 1);
---
QueryError: build: every dimension needs an upper bound
