BEGIN TRANSACTION;
CREATE TABLE facts (name TEXT PRIMARY KEY, value TEXT NOT NULL) WITHOUT ROWID;
INSERT INTO "facts" VALUES('drift','{"policy": "", "climbs": {}, "warning": "", "is_told": false, "subjects": [], "items_since": 0, "findings": []}');
INSERT INTO "facts" VALUES('output','{"view": ["csv", false], "stamp": 6647557083505541889, "digest": "f9f542e57ef1521662e639b24a38fd25"}');
INSERT INTO "facts" VALUES('table_ends','{"/srv/clinic/t.csv": {"stamp": 755855325861745346, "size": 51, "tail": 2749573526, "whole": true, "since": 1798898326.8695393, "waits": false, "held": null}}');
INSERT INTO "facts" VALUES('tables','[755855325861745346]');
INSERT INTO "facts" VALUES('unpublished','null');
CREATE TABLE results (
        number INTEGER PRIMARY KEY, id TEXT NOT NULL, place NOT NULL, setup INTEGER NOT NULL,
        digest BLOB NOT NULL, scored_at INTEGER NOT NULL, current INTEGER NOT NULL, figures BLOB,
        fault TEXT, detail TEXT, kept TEXT, referred INTEGER NOT NULL, owed INTEGER NOT NULL, finding TEXT);
INSERT INTO "results" VALUES(1,'long',1,1,X'7C6FC4A6DC9C60D382B8712D43960F2B',1798898331,1,X'666666F66348DF3F7F6B6C67D70C7E3FEDD1220919380C3F6AC3C8FA1EFACF3F9755597CE2FBCF3FCEF7DB31342CE63F00C04B6FCD3A1C3F333333333333D33F666666F66348DF3F01000000000100',NULL,NULL,'["the film not very good"]',1,0,NULL);
INSERT INTO "results" VALUES(2,'short',2,1,X'782CEF40909B794BEE7B8038BFA61BF3',1798898331,1,X'9A999969D47CE13FE7CAB080F8299F3FE21AAA8588594E3FA673428ED59ACF3FC11DC8162FB9CF3FEA597A6FCD0AE63F00A8B5F1038C5E3F0000000000000000CCCCCC2C5706DD3F01010000000001',NULL,NULL,'["bad plot"]',1,0,NULL);
CREATE TABLE seen (id TEXT PRIMARY KEY, stamp INTEGER, digest BLOB NOT NULL, retry TEXT) WITHOUT ROWID;
INSERT INTO "seen" VALUES('long',0,X'7C6FC4A6DC9C60D382B8712D43960F2B',NULL);
INSERT INTO "seen" VALUES('short',0,X'782CEF40909B794BEE7B8038BFA61BF3',NULL);
CREATE TABLE setups (number INTEGER PRIMARY KEY, description TEXT NOT NULL);
INSERT INTO "setups" VALUES(1,'{"basis": {"text_column": "text", "keep": ["text"], "models": ["834fe29dd13717c27be518ae6997f2602762eb3204b5b0a2345e636c10da415f"], "mask_version": 1, "tokenizer": "e326280c5cf817a1cebacf00e73decf4f90d3ac3ee7970cca4a3da6abc49c5f1", "kind": "table"}, "rule": {"threshold": null, "refer_class": []}, "features": [], "id_root": [], "spec": [{"shape": [8], "dtype": "int64", "width": null, "name": "input_ids", "channels_first": false, "imputes": false, "imputed": [], "lookups": [[[], 300]], "categories": [], "refuses_unknown": false}], "readout": {"task": "binary", "names": ["0", "1"], "positive": [], "has_variance": false}, "layout": [["values.mean", "<f8", [1]], ["values.std", "<f8", [1]], ["values.epistemic", "<f8", [1]], ["values.aleatoric", "<f8", [1]], ["values.total", "<f8", [1]], ["values.entropy", "<f8", [1]], ["values.mutual_information", "<f8", [1]], ["values.variation_ratio", "<f8", [1]], ["values.least_confidence", "<f8", [1]], ["finite", "|b1", []], ["predicted", "<i4", [1]], ["claimed", "|b1", [2]]]}');
CREATE INDEX results_by_id ON results (id);
CREATE INDEX results_in_order ON results (place);
CREATE INDEX results_owed ON results (place) WHERE owed > 0;
COMMIT;
PRAGMA user_version = 2;
PRAGMA application_id = 1296254035;
