-- Repeated rows, NULL ids, an id that is a float, and one direction of a symmetric relation.
CREATE TABLE "O'Brien\" (id);
INSERT INTO "O'Brien\" VALUES (1), (2), (3), (4), (5), (5), (NULL);
CREATE TABLE "order" ("group", total, note);
INSERT INTO "order" VALUES ('1', 0.5, 'a'), ('2', 3.25, 'b'), ('it''s', 900.0, 'c'), ('A', 2.5, 'it''s\'), ('a', 7.0, 'd');
CREATE TABLE "a ""b""" ("from", "to");
INSERT INTO "a ""b""" VALUES (1.0, '1'), (1.0, '2'), (1.0, '2'), (1.0, 'A'), (2.0, 'it''s'), (3.0, 'a'), (3.0, 'A'), (4.0, NULL), (NULL, '1');
CREATE TABLE dhn_0 (v, "c 0");
INSERT INTO dhn_0 VALUES (1, 2), (2, 3), (3, 1), (1, 3), (4, 3), (4, 4);
CREATE TABLE "x.y" (id, "0", "1");
INSERT INTO "x.y" VALUES (1, 0.5, -1.0), (2, -4.0, 1e-200), (3, 0.0, 0.001), (4, 5.0, 2.0), (5, -0.25, 3.0), (5, -0.25, 3.0);
