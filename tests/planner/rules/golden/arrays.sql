CREATE ARRAY x AS build(<v: double> [i=0:3; j=0:4; k=0:5], sin(i + 2 * j) + k * j);
CREATE ARRAY w AS build(<v: double> [r=0:1; j=0:4], r + j);
CREATE ARRAY u AS build(<v: double> [k=0:5], k - 2);
CREATE ARRAY a AS SELECT i, j, v AS p, v * 2 AS q, 7 - j AS n FROM x[:, :, 1];
CREATE ARRAY b AS SELECT j, v AS s, -v AS t, j AS d FROM x[1, :, 2] WHERE v > 0.9;
CREATE MODEL m AS CP(x, rank => 2, max_iter => 2);
CREATE ARRAY rising (chunks [1, 5]) AS SELECT i, j, 10 * i + j AS v FROM a;
CREATE ARRAY few <v: double> [i=0:99; j=0:4];
INSERT INTO few VALUES (3, 0, 9), (5, 1, 2), (70, 2, 8);
