list();
---
name  version  shape            schema
----  -------  ---------------  ---------------------------------------------------------
a           1  2 x 3            <v: int32> [i=0:1:0:1; j=0:2:0:2]
p           2  5                <n: int64 DEFAULT 0, w: float64> [x=1:5:0:2]
s           2  100000 x 100000  <v: int32 DEFAULT 0> [i=0:99999:0:1021; j=0:99999:0:1021]
t           3  3 x 2            <v: float64> [day=0:2:0:3; site=0:1:0:2]
u           3  1 x 2            <v: float64> [day=0:0:0:1; site=0:1:0:2]

list('models');
---
name  version  kind  ranks  source  fit  converged  behind
----  -------  ----  -----  ------  ---  ---------  ------

list('operators');
---
name         usage
-----------  --------------------------------------------------------------------------------
aggregate    aggregate(array, aggregate(attribute) [AS name], ..., dimension, ...)
apply        apply(array, name, formula, ...)
between      between(array, low, ..., high, ...)
build        build(schema, formula)
center       CENTER(array)
concat       concat(first, second)
cp           CP(array)
cp_ranks     CP_RANKS(array)
cross_join   cross_join(left [AS a], right [AS b], a.dimension, b.dimension, ...)
cumulate     cumulate(array, aggregate(attribute) [AS name], ... [, dimension])
eof          EOF(array)
filter       filter(array, condition)
gemm         gemm(a, b [, c], transa => false, transb => false, alpha => 1, beta => 1)
gesvd        gesvd(matrix, 'U' | 'S' | 'VT')
insert       insert(array, name)
interp       INTERP(array)
jackknife    JACKKNIFE(model, array)
join         join(left, right)
khatri_rao   KHATRI_RAO(matrices)
list         list(['arrays' | 'models' | 'operators' | 'aggregates' | 'functions' | 'types'])
loadings     LOADINGS(model)
match        MATCH(model, model)
merge        merge(first, second, ...)
mttkrp       MTTKRP(array, factors)
outliers     OUTLIERS(model, array)
parafac      PARAFAC(array)
parafac2     PARAFAC2(array)
pca          PCA(array)
project      project(array, attribute, ...)
read         read(path, option => value, ...)
reconstruct  RECONSTRUCT(model)
redimension  redimension(array, schema [, isStrict] [, aggregate(attribute) AS name, ...])
regrid       regrid(array, block length, ..., aggregate(attribute) [AS name], ...)
remove       remove(name)
rename       rename(name, new_name)
repart       repart(array, schema)
reshape      reshape(array, schema)
residuals    RESIDUALS(model, array)
scale        SCALE(array)
scan         scan(array)
scores       SCORES(model, array)
show         show(array)
slice        slice(array, dimension, coordinate, ...)
sort         sort(array, attribute [ASC | DESC], ... [, chunk length])
split_half   SPLIT_HALF(array)
store        store(array, name)
subarray     subarray(array, low, ..., high, ...)
to_array     to_array(table, dims => [...], option => value, ...)
transpose    transpose(array [, dimension, ...])
tt           TT(array)
ttm          TTM(array, matrix)
ttv          TTV(array, vector)
tucker       TUCKER(array)
versions     versions(name)
window       window(array, before, after, ..., aggregate(attribute) [AS name], ...)

list('instances');
---
QueryError: list: the arguments are wrong; write list(['arrays' | 'models' | 'operators' | 'aggregates' | 'functions' | 'types'])

filter(list(), true);
---
QueryError: filter: list: it is a statement, and cannot stand inside an operator, a query or EXPLAIN; run list(['arrays' | 'models' | 'operators' | 'aggregates' | 'functions' | 'types']) on its own
