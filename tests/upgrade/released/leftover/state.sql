BEGIN TRANSACTION;
CREATE TABLE facts (name TEXT PRIMARY KEY, value TEXT NOT NULL) WITHOUT ROWID;
INSERT INTO "facts" VALUES('drift','{"policy": "", "climbs": {}, "warning": "", "is_told": false, "subjects": [], "items_since": 0, "findings": []}');
INSERT INTO "facts" VALUES('output','{"view": ["csv", false], "stamp": 7097816346782750233, "digest": "8dde090582e48f51fd288689fa711447"}');
INSERT INTO "facts" VALUES('table_ends','{"/srv/clinic/t.csv": {"stamp": 1507607488485033502, "size": 51, "tail": 2749573526, "whole": true, "since": 1798898319.3795915, "waits": false, "held": null}}');
INSERT INTO "facts" VALUES('tables','[1507607488485033502]');
INSERT INTO "facts" VALUES('unpublished','null');
CREATE TABLE results (
        number INTEGER PRIMARY KEY, id TEXT NOT NULL, place NOT NULL, setup INTEGER NOT NULL,
        digest BLOB NOT NULL, scored_at INTEGER NOT NULL, current INTEGER NOT NULL, figures BLOB,
        fault TEXT, detail TEXT, kept TEXT, referred INTEGER NOT NULL, owed INTEGER NOT NULL, finding TEXT);
INSERT INTO "results" VALUES(1,'long',1,1,X'2EAD1E577660BBB6F2C64490537FDA99',1798898323,1,X'CDCCCCAC7B8ED83F47324784D07DB33F5B63D98EACBE773FA7057406CE86CD3FC2D0EA6AC344CE3FBC665BB0994EE53FC0051BD354C2883F333333333333D33FCCCCCCAC7B8ED83F01000000000100',NULL,'the text was cut to 4 tokens','["the film not very good"]',0,0,NULL);
INSERT INTO "results" VALUES(2,'short',2,1,X'0710843308D8ED5A3999D965D715B476',1798898323,1,X'CDCCCC0CD48EE63F6EEB6C59342CC13F90929E5E696E923F99ED3DC3FE51C83FEBBF11EFCB9FCA3F3AE9790F7869E33F302AE9AE493EA53F0000000000000000666666E657E2D23F01010000000001',NULL,NULL,'["bad plot"]',1,0,NULL);
CREATE TABLE seen (id TEXT PRIMARY KEY, stamp INTEGER, digest BLOB NOT NULL, retry TEXT) WITHOUT ROWID;
INSERT INTO "seen" VALUES('long',0,X'2EAD1E577660BBB6F2C64490537FDA99',NULL);
INSERT INTO "seen" VALUES('short',0,X'0710843308D8ED5A3999D965D715B476',NULL);
CREATE TABLE setups (number INTEGER PRIMARY KEY, description TEXT NOT NULL);
INSERT INTO "setups" VALUES(1,'{"basis": {"text_column": "text", "keep": ["text"], "models": ["594020559977a79fbd6ab7bf267402b88f9bdc3e6e9a79e81359628647e698a6"], "mask_version": 1, "tokenizer": "5a33c7d62e5ec1dd8d9e0626e4a4948e63f2d6aa4ab6546671be69d3285ba028", "kind": "table"}, "rule": {"threshold": null, "refer_class": []}, "features": [], "id_root": [], "spec": [{"shape": [null], "dtype": "int64", "width": null, "name": "input_ids", "channels_first": false, "imputes": false, "imputed": [], "lookups": [[[], 300]], "categories": [], "refuses_unknown": false}], "readout": {"task": "binary", "names": ["0", "1"], "positive": [], "has_variance": false}, "layout": [["values.mean", "<f8", [1]], ["values.std", "<f8", [1]], ["values.epistemic", "<f8", [1]], ["values.aleatoric", "<f8", [1]], ["values.total", "<f8", [1]], ["values.entropy", "<f8", [1]], ["values.mutual_information", "<f8", [1]], ["values.variation_ratio", "<f8", [1]], ["values.least_confidence", "<f8", [1]], ["finite", "|b1", []], ["predicted", "<i4", [1]], ["claimed", "|b1", [2]]]}');
CREATE INDEX results_by_id ON results (id);
CREATE INDEX results_in_order ON results (place);
CREATE INDEX results_owed ON results (place) WHERE owed > 0;
COMMIT;
PRAGMA user_version = 2;
PRAGMA application_id = 1296254035;
