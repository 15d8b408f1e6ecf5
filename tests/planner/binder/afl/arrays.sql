-- Full, in ragged chunks:  0  1  2
--                         10 11 12
CREATE ARRAY a AS build(<v: int32> [i=0:1:0:1; j=0:2:0:2], 10 * i + j);

-- From 1, with two attributes, NULLs, and the cell x=3 empty.
CREATE ARRAY p <n: int64 DEFAULT 0, w: double> [x=1:5:0:2];
INSERT INTO p VALUES (1, 4, 0.5), (2, NULL, 1.5), (4, 1, NULL), (5, 4, 2.5);

-- Labelled by dates in order, and by text in no order.
CREATE ARRAY t AS build(<v: double> [day=0:2; site=0:1], 10 * day + site);
ALTER ARRAY t SET LABELS OF day = [DATE '2024-01-30', DATE '2024-01-31', DATE '2024-02-01'];
ALTER ARRAY t SET LABELS OF site = ['oslo', 'lima'];

-- One more day, with the sites the other way round.
CREATE ARRAY u AS build(<v: double> [day=0:0; site=0:1], 101 - site);
ALTER ARRAY u SET LABELS OF day = [DATE '2024-02-02'];
ALTER ARRAY u SET LABELS OF site = ['lima', 'oslo'];

-- Sparse.
CREATE ARRAY s <v: int32 DEFAULT 0> [i=0:99999; j=0:99999];
INSERT INTO s VALUES (0, 0, 1), (0, 1, 2), (1, 70000, 4), (99999, 1, 8);
