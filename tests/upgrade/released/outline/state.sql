PRAGMA application_id = 1296254035;
PRAGMA user_version = 2;
BEGIN TRANSACTION;
CREATE TABLE facts (name TEXT PRIMARY KEY, value TEXT NOT NULL) WITHOUT ROWID;
INSERT INTO "facts" VALUES('drift','{"policy": "", "climbs": {}, "warning": "", "is_told": false, "subjects": [], "items_since": 0, "findings": []}');
INSERT INTO "facts" VALUES('filled','{"/srv/clinic/in": "/srv/clinic/in/a.png"}');
INSERT INTO "facts" VALUES('output','{"view": ["csv", false], "stamp": 8840176093700992563, "digest": "5560291acab52e73a7d85fc0a25cdcd3"}');
INSERT INTO "facts" VALUES('roots','[{"spellings": ["/srv/clinic/in", "/srv/clinic/in", "in"], "prefix": ""}]');
INSERT INTO "facts" VALUES('unpublished','null');
CREATE TABLE results (
        number INTEGER PRIMARY KEY, id TEXT NOT NULL, place NOT NULL, setup INTEGER NOT NULL,
        digest BLOB NOT NULL, scored_at INTEGER NOT NULL, current INTEGER NOT NULL, figures BLOB,
        fault TEXT, detail TEXT, kept TEXT, referred INTEGER NOT NULL, owed INTEGER NOT NULL, finding TEXT);
INSERT INTO "results" VALUES(1,'a.png','a.png',1,X'F6FD3051B403BA55FF7ACB4072CCA1D5',1798875780,1,X'F16FFBD1D690CF3F6B5206E90DA6C43F25293F27DEA59A3F5FC39C1A4F73C43F84A884DF0AC8C73FF48024DEDDDFE13F4B36C8BEB124B33F0000000000000000F06FFBD1D690CF3F01000000000101',NULL,NULL,NULL,1,0,NULL);
CREATE TABLE seen (id TEXT PRIMARY KEY, stamp INTEGER, digest BLOB NOT NULL, retry TEXT) WITHOUT ROWID;
INSERT INTO "seen" VALUES('a.png',6428181634404059579,X'F6FD3051B403BA55FF7ACB4072CCA1D5',NULL);
CREATE TABLE setups (number INTEGER PRIMARY KEY, description TEXT NOT NULL);
INSERT INTO "setups" VALUES(1,'{"basis": {"task": "segmentation", "classes": ["skin", "lesion"], "pixels": "unit", "models": ["c19bc7a49edc564c33517f50b20a0f1c99f8a537f21a6844132d6580e469bc8a"], "mask_version": 1, "kind": "images"}, "rule": {"threshold": null, "refer_class": []}, "features": [], "id_root": [], "spec": [{"shape": [1, 24, 24], "dtype": "float32", "width": null, "name": "x", "channels_first": false, "imputes": false, "imputed": [], "lookups": [], "categories": [], "refuses_unknown": false}], "readout": {"task": "segmentation", "names": ["skin", "lesion"], "positive": [], "has_variance": false}, "layout": [["values.mean", "<f8", [1]], ["values.std", "<f8", [1]], ["values.epistemic", "<f8", [1]], ["values.aleatoric", "<f8", [1]], ["values.total", "<f8", [1]], ["values.entropy", "<f8", [1]], ["values.mutual_information", "<f8", [1]], ["values.variation_ratio", "<f8", [1]], ["values.least_confidence", "<f8", [1]], ["finite", "|b1", []], ["predicted", "<i4", [1]], ["claimed", "|b1", [2]]]}');
CREATE INDEX results_by_id ON results (id);
CREATE INDEX results_in_order ON results (place);
CREATE INDEX results_owed ON results (place) WHERE owed > 0;
COMMIT;
