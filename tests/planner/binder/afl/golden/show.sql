show(p);
---
name  role       type     range  chunk  default
----  ---------  -------  -----  -----  -------
x     dimension  int64    1:5    2
n     attribute  int64                  0
w     attribute  float64                NULL

show(regrid(t, 2, 1, avg(v)));
---
name   role            type     range                     chunk  default
-----  --------------  -------  ------------------------  -----  -------
day    dimension       int64    0:1                       2
day    labels of day   date     2024-01-30 to 2024-02-01
site   dimension       int64    0:1                       2
site   labels of site  text     lima to oslo
v_avg  attribute       float64                                   NULL

show();
---
QueryError: show: the arguments are wrong; write show(array)
