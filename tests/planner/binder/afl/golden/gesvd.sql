-- The columns are (3, 0, 4) and (0, 3, 4), so the squares of the singular values are 25 + 16 and 25 - 16.
gesvd(build(<v: double> [i=0:2; j=0:1], iif(i = 2, 4, iif(i = j, 3, 0))), 'S');
---
<sigma: float64> [component=0:1:0:2]
component      sigma
---------  ---------
        0  6.4031242
        1          3

gesvd(t, 'left');
gesvd(t, 'values');
gesvd(t, 'right');
---
<u: float64> [day=0:2:0:3; component=0:1:0:2]
       day  component            u
----------  ---------  -----------
2024-01-30          0  0.022327971
2024-01-30          1  -0.91259783
2024-01-31          0   0.45601099
2024-01-31          1   -0.3541007
2024-02-01          0   0.88969401
2024-02-01          1   0.20439642
<sigma: float64> [component=0:1:0:2]
component       sigma
---------  ----------
        0   32.595019
        1  0.75149204
<v: float64> [component=0:1:0:2; site=0:1:0:2]
component  site            v
---------  ----  -----------
        0  oslo   0.68581001
        0  lima   0.72778062
        1  oslo   0.72778062
        1  lima  -0.68581001

gesvd(filter(t, v > 0), 'S');
---
<sigma: float64> [component=0:1:0:2]
DataError: gesvd needs a finite value in every cell; fill in NULLs, and give empty cells a default

gesvd(p, 'S');
---
QueryError: gesvd: p is 5, not a matrix; write gesvd(matrix, 'U' | 'S' | 'VT')

gesvd(t, 'V');
---
QueryError: gesvd: there is no factor 'V'; write gesvd(matrix, 'U' | 'S' | 'VT')
