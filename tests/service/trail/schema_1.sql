BEGIN TRANSACTION;
CREATE TABLE mts_estimates (
	target TEXT NOT NULL,
	time INTEGER NOT NULL,
	estimate DOUBLE,
	lower DOUBLE,
	upper DOUBLE,
	status TEXT,
	reason TEXT,
	off_spec DOUBLE,
	issued INTEGER,
	PRIMARY KEY (target, time)
)
 WITHOUT ROWID

;
INSERT INTO "mts_estimates" VALUES('a',1700000060000000001,1.42857142857142849212e-01,-1.0,9.0,'good','',NULL,1700000060000000006);
INSERT INTO "mts_estimates" VALUES('a',1700000120000000001,2.85714285714285698425e-01,-1.0,9.0,'good','',NULL,1700000120000000006);
INSERT INTO "mts_estimates" VALUES('a',1700000180000000001,4.28571428571428547638e-01,-1.0,9.0,'good','',NULL,1700000180000000006);
CREATE TABLE mts_events (
	number INTEGER NOT NULL,
	time INTEGER,
	target TEXT,
	kind TEXT,
	text TEXT,
	digest TEXT,
	PRIMARY KEY (number),
	UNIQUE (digest)
);
INSERT INTO "mts_events" VALUES(1,1700000000000000001,'','start','Of the site','b2d2da17fae669e65c1ef875');
CREATE TABLE mts_facts (
	name TEXT NOT NULL,
	value TEXT,
	PRIMARY KEY (name)
);
INSERT INTO "mts_facts" VALUES('schema','1');
INSERT INTO "mts_facts" VALUES('identity','6207f51c59a1b652');
CREATE TABLE mts_results (
	step INTEGER NOT NULL,
	position INTEGER NOT NULL,
	analysis TEXT,
	sampled INTEGER,
	value DOUBLE,
	reported INTEGER,
	"key" TEXT,
	period INTEGER,
	text TEXT,
	withdrawn BOOLEAN,
	known INTEGER,
	fate TEXT,
	expected DOUBLE,
	PRIMARY KEY (step, position)
);
INSERT INTO "mts_results" VALUES(2,0,'a',1700000060000000001,2.5,NULL,'',NULL,'',0,1700000120000000001,'learnt',0.5);
INSERT INTO "mts_results" VALUES(3,0,'a',1700000060000000001,2.5,NULL,'',NULL,'',1,1700000180000000001,'withdrawn: corrected to 2.6',0.5);
INSERT INTO "mts_results" VALUES(3,1,'a',1700000060000000001,2.6,NULL,'',NULL,'',0,1700000180000000001,'learnt',0.5);
CREATE TABLE mts_steps (
	number INTEGER NOT NULL,
	last_time INTEGER,
	dated_back BOOLEAN,
	tag_list TEXT,
	readings BLOB,
	PRIMARY KEY (number)
);
INSERT INTO "mts_steps" VALUES(1,1700000060000000001,0,'8686bf29b00fef92bd5752c6',X'7801638C28D4E3993B5D3C140CAEDA3380C18F7A00562D06D9');
INSERT INTO "mts_steps" VALUES(2,1700000120000000001,0,'8686bf29b00fef92bd5752c6',X'780163DCB0434D6AEE74F15030786ACF00063FEA01653F078E');
INSERT INTO "mts_steps" VALUES(3,1700000180000000001,0,'8686bf29b00fef92bd5752c6',X'780163E46090D7983B5D9C010C3ED843E81FF5002C650442');
CREATE TABLE mts_tag_lists (
	digest TEXT NOT NULL,
	names TEXT,
	PRIMARY KEY (digest)
);
INSERT INTO "mts_tag_lists" VALUES('8686bf29b00fef92bd5752c6','["x", "y \u00b0C"]');
CREATE TABLE mts_versions (
	target TEXT NOT NULL,
	number INTEGER NOT NULL,
	time INTEGER,
	kind TEXT,
	file TEXT,
	step INTEGER,
	origin TEXT,
	anchor INTEGER,
	skips_until INTEGER,
	restores INTEGER,
	job_files TEXT,
	kept BOOLEAN,
	PRIMARY KEY (target, number)
);
INSERT INTO "mts_versions" VALUES('a',1,1700000000000000001,'deployed','models/a-add36ef775b3.mts',0,'origin',1700000000000000001,0,NULL,'',1);
CREATE INDEX ix_mts_steps_last_time ON mts_steps (last_time);
CREATE INDEX ix_mts_results_analysis ON mts_results (analysis);
CREATE INDEX ix_mts_results_sampled ON mts_results (sampled);
CREATE INDEX ix_mts_events_time ON mts_events (time);
COMMIT;
