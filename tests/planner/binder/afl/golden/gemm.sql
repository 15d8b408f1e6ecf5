gemm(a, transpose(a));
---
<gemm: float64> [i=0:1:0:2; i_=0:1:0:2]
i  i_  gemm
-  --  ----
0   0     5
0   1    35
1   0    35
1   1   365

gemm(a, a, build(<c: double> [x=0:1; y=0:1], x - y), transb => true, alpha => 2, beta => 1000);
---
<gemm: float64> [i=0:1:0:2; i_=0:1:0:2]
i  i_  gemm
-  --  ----
0   0    10
0   1  -930
1   0  1070
1   1   730

gemm(a, a, build(<c: double> [x=0:2; y=0:2], 1), 'TRANSA=1;BETA=0.5');
---
<gemm: float64> [j=0:2:0:3; j_=0:2:0:3]
j  j_   gemm
-  --  -----
0   0  100.5
0   1  110.5
0   2  120.5
1   0  110.5
1   1  122.5
1   2  134.5
2   0  120.5
2   1  134.5
2   2  148.5

-- The inner dimensions are matched by label.
gemm(t, u, transb => true);
---
<gemm: float64> [day=0:2:0:3; day_=0:0:0:1]
       day        day_  gemm
----------  ----------  ----
2024-01-30  2024-02-02   101
2024-01-31  2024-02-02  2111
2024-02-01  2024-02-02  4121

-- An empty cell is its default, here missing.
gemm(filter(a, v <> 1), a, transb => true);
---
<gemm: float64> [i=0:1:0:2; i_=0:1:0:2]
i  i_  gemm
-  --  ----
0   0  NULL
0   1  NULL
1   0    35
1   1   365

gemm(a, a);
---
QueryError: gemm: 2 x 3 cannot be multiplied by 2 x 3; try transa or transb

CREATE ARRAY z <v: double> [i=0:1; j=0:1];
gemm(a, t, z);
---
QueryError: gemm: z has no cells, so all would be NULL; leave it out, or declare it DEFAULT 0

gemm(a, t, gamma => 1);
---
QueryError: gemm: there is no option 'gamma'; choose from transa, transb, alpha, beta
