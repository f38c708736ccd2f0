PRAGMA application_id = 1296254035;
PRAGMA user_version = 2;
BEGIN TRANSACTION;
CREATE TABLE facts (name TEXT PRIMARY KEY, value TEXT NOT NULL) WITHOUT ROWID;
INSERT INTO "facts" VALUES('drift','{"policy": "", "climbs": {}, "warning": "", "is_told": false, "subjects": [], "items_since": 0, "findings": []}');
INSERT INTO "facts" VALUES('output','{"view": ["csv", false], "stamp": 6030285552745225721, "digest": "a5f8fb480d341bc14ca556c93e8612a6"}');
INSERT INTO "facts" VALUES('table_ends','{"/srv/clinic/t.csv": {"stamp": 3744980564069779571, "size": 107, "tail": 984816171, "whole": true, "since": 1798875785.797237, "waits": false, "held": null}}');
INSERT INTO "facts" VALUES('tables','[3744980564069779571]');
INSERT INTO "facts" VALUES('unpublished','null');
CREATE TABLE results (
        number INTEGER PRIMARY KEY, id TEXT NOT NULL, place NOT NULL, setup INTEGER NOT NULL,
        digest BLOB NOT NULL, scored_at INTEGER NOT NULL, current INTEGER NOT NULL, figures BLOB,
        fault TEXT, detail TEXT, kept TEXT, referred INTEGER NOT NULL, owed INTEGER NOT NULL, finding TEXT);
INSERT INTO "results" VALUES(1,'r0',1,1,X'65F4CBC11C72096B411243A5A17906F5',1798875788,1,X'5BE9B3B90356EC3F6EB505A0587DB43F4685BD8A333D7A3F1CFFE7CCDC50B83F70D79305B0F4B93F2C9FD5FCD57CDA3F2068E1F9C31AA03F000000000000000028B56032E24FBD3F0102000000000001',NULL,NULL,NULL,0,0,NULL);
INSERT INTO "results" VALUES(2,'r1',2,1,X'9CEEFB56724924E1C36DC35F78FC8174',1798875788,1,X'05650A56E819E53FB4F4B6A68E6FD53FD342E145E0B7BC3FC13A1A16B3C6BC3FCABEFDAD49BFCC3F4C48CDF1B5F6E53F3D03BBF0B43CD23F666666666666D63FF635EB532FCCD53F0101000000000100',NULL,NULL,NULL,1,0,NULL);
INSERT INTO "results" VALUES(3,'r2',3,1,X'6D090D8AE61F5C25C852DD82FE1AF170',1798875788,1,X'19BFB3E58A93E43FFE11391C1734D13F861A52B25A7FB23F79173EA72622C43FBC246700D461CD3FCE995508FAB3EA3FAA8BD01A1DF7D03F000000000000D03FCE819834EAD8D63F0100000000010000',NULL,NULL,NULL,1,0,NULL);
CREATE TABLE seen (id TEXT PRIMARY KEY, stamp INTEGER, digest BLOB NOT NULL, retry TEXT) WITHOUT ROWID;
INSERT INTO "seen" VALUES('r0',0,X'65F4CBC11C72096B411243A5A17906F5',NULL);
INSERT INTO "seen" VALUES('r1',0,X'9CEEFB56724924E1C36DC35F78FC8174',NULL);
INSERT INTO "seen" VALUES('r2',0,X'6D090D8AE61F5C25C852DD82FE1AF170',NULL);
CREATE TABLE setups (number INTEGER PRIMARY KEY, description TEXT NOT NULL);
INSERT INTO "setups" VALUES(1,'{"basis": {"ignore_columns": ["site"], "models": ["568070880708a53fafa354a0bf7f1a33d6025d7b25803317a0695ee5c9eee19b"], "mask_version": 1, "kind": "table"}, "rule": {"threshold": null, "refer_class": []}, "features": ["a", "b", "c", "d"], "id_root": [], "spec": [{"shape": [4], "dtype": "float32", "width": null, "name": "x", "channels_first": false, "imputes": false, "imputed": [], "lookups": [], "categories": [], "refuses_unknown": false}], "readout": {"task": "multiclass", "names": ["0", "1", "2"], "positive": [], "has_variance": false}, "layout": [["values.mean", "<f8", [1]], ["values.std", "<f8", [1]], ["values.epistemic", "<f8", [1]], ["values.aleatoric", "<f8", [1]], ["values.total", "<f8", [1]], ["values.entropy", "<f8", [1]], ["values.mutual_information", "<f8", [1]], ["values.variation_ratio", "<f8", [1]], ["values.least_confidence", "<f8", [1]], ["finite", "|b1", []], ["predicted", "<i4", [1]], ["claimed", "|b1", [3]]]}');
CREATE INDEX results_by_id ON results (id);
CREATE INDEX results_in_order ON results (place);
CREATE INDEX results_owed ON results (place) WHERE owed > 0;
COMMIT;
