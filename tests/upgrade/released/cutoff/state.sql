PRAGMA application_id = 1296254035;
PRAGMA user_version = 1;
BEGIN TRANSACTION;
CREATE TABLE facts (name TEXT PRIMARY KEY, value TEXT NOT NULL) WITHOUT ROWID;
INSERT INTO "facts" VALUES('output','{"view": ["csv", false], "stamp": 4669503106814779177, "digest": "2f32034ee5572d6b8f5407703aae4d0b"}');
INSERT INTO "facts" VALUES('tables','[2314930409457865098]');
INSERT INTO "facts" VALUES('unpublished','null');
CREATE TABLE results (
        number INTEGER PRIMARY KEY, id TEXT NOT NULL, place NOT NULL, setup INTEGER NOT NULL,
        digest BLOB NOT NULL, scored_at INTEGER NOT NULL, current INTEGER NOT NULL, figures BLOB,
        fault TEXT, detail TEXT, kept TEXT, referred INTEGER NOT NULL, owed INTEGER NOT NULL);
INSERT INTO "results" VALUES(1,'below',1,1,X'A99A3048BDB73D4808398140651B9495',1798875973,1,X'000000A06009DC3F46068342574EA23F00304BEAC3F1543F80A6ADE07158CF3FE03C82685582CF3F54FB115244EFE53F00162058F22A653F0000000000000000000000A06009DC3F01000000000100',NULL,NULL,NULL,1,0);
INSERT INTO "results" VALUES(2,'far',2,1,X'2216440E6B80EF77721062B888BBBFF5',1798875973,1,X'000000702600C03F9BE037B764B6CB3FD7630F90D9FFA73F5038E1DF4C00B03F3CEAE8A73900BC3FB47DF3FD251DD83F6AAA2A15150ACA3F0000000000000000000000702600C03F01000000000100',NULL,NULL,NULL,1,0);
CREATE TABLE seen (id TEXT PRIMARY KEY, stamp INTEGER, digest BLOB NOT NULL, retry TEXT) WITHOUT ROWID;
INSERT INTO "seen" VALUES('below',0,X'A99A3048BDB73D4808398140651B9495',NULL);
INSERT INTO "seen" VALUES('far',0,X'2216440E6B80EF77721062B888BBBFF5',NULL);
CREATE TABLE setups (number INTEGER PRIMARY KEY, description TEXT NOT NULL);
INSERT INTO "setups" VALUES(1,'{"basis": {"cutoff": 0.8, "kind": "table", "models": ["1f55bf37f6ff23d740ed4e7cbea9ff2eada96daaee078c2b113ec2dbf14a853c"], "mask_version": 1}, "rule": {"threshold": null, "refer_class": [], "novelty_limit": null}, "features": ["a"], "id_root": [], "spec": {"shape": [1], "dtype": "float32", "width": null}, "readout": {"task": "binary", "names": ["0", "1"], "positive": [], "has_variance": false}, "layout": [["values.mean", "<f8", [1]], ["values.std", "<f8", [1]], ["values.epistemic", "<f8", [1]], ["values.aleatoric", "<f8", [1]], ["values.total", "<f8", [1]], ["values.entropy", "<f8", [1]], ["values.mutual_information", "<f8", [1]], ["values.variation_ratio", "<f8", [1]], ["values.least_confidence", "<f8", [1]], ["finite", "|b1", []], ["predicted", "<i4", [1]], ["claimed", "|b1", [2]]]}');
CREATE INDEX results_by_id ON results (id);
CREATE INDEX results_in_order ON results (place);
CREATE INDEX results_owed ON results (place) WHERE owed > 0;
COMMIT;
