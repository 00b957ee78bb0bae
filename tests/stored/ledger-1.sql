CREATE TABLE turnmeter_format (
	version BIGINT NOT NULL, 
	PRIMARY KEY (version)
);
INSERT INTO "turnmeter_format" VALUES(1);
CREATE TABLE turnmeter_records (
	tenant TEXT NOT NULL, 
	"key" TEXT NOT NULL, 
	at BIGINT NOT NULL, 
	counted BIGINT NOT NULL, 
	status TEXT NOT NULL, 
	run_id TEXT, 
	record TEXT NOT NULL, 
	lines TEXT NOT NULL, 
	PRIMARY KEY (tenant, "key")
);
INSERT INTO "turnmeter_records" VALUES('acme','claude:360392dd168c4eb18d257cf9c142e892',1793491200000000,1000000000,'final','c9a78b5716f34021b7e1cca714d0317c','{"harness":"claude","sessionId":"s","invocationId":"b635fe8f39f942e3bc3d4b04ece21b51","outcome":"completed","tokens":{"input":100000,"output":0,"cache":{"read":0,"write":0}},"cost":0.1,"models":[{"model":"claude-haiku-4-5","tokens":{"input":100000,"output":0,"cache":{"read":0,"write":0}},"cost":0.1}],"unprompted":false,"startedAt":"2026-11-01T00:00:00Z","requests":1,"maxRequestInput":100000,"key":"claude:360392dd168c4eb18d257cf9c142e892"}','[{"model":"claude-haiku-4-5","tokens":{"input":100000,"output":0,"cache":{"read":0,"write":0}},"charge":{"low":0.1,"high":0.1,"reported":true}}]');
INSERT INTO "turnmeter_records" VALUES('acme','claude:4462792791064524977b136dcc18e8a8',1793577600000000,2000000000,'final','01d76418bbf04ee4ad39f73fdabef033','{"harness":"claude","sessionId":"s","invocationId":"524b80a1097145cc9bddfb137cfd6d2b","outcome":"completed","tokens":{"input":200000,"output":0,"cache":{"read":0,"write":0}},"cost":0.2,"models":[{"model":"claude-haiku-4-5","tokens":{"input":200000,"output":0,"cache":{"read":0,"write":0}},"cost":0.2}],"unprompted":false,"startedAt":"2026-11-02T00:00:00Z","requests":1,"maxRequestInput":200000,"key":"claude:4462792791064524977b136dcc18e8a8"}','[{"model":"claude-haiku-4-5","tokens":{"input":200000,"output":0,"cache":{"read":0,"write":0}},"charge":{"low":0.2,"high":0.2,"reported":true}}]');
INSERT INTO "turnmeter_records" VALUES('acme','ledger:a8d1a565d5ef4033b36fa5316278db97:t:prompt:1',1798695564364504,10000000000,'final','a8d1a565d5ef4033b36fa5316278db97','{"harness":"codex","sessionId":"t","outcome":"completed","tokens":{"input":1000000,"output":0,"reasoning":0,"cache":{"read":0,"write":0}},"models":[{"model":"claude-haiku-4-5","tokens":{"input":1000000,"output":0,"reasoning":0,"cache":{"read":0,"write":0}}}],"unprompted":false,"key":"ledger:a8d1a565d5ef4033b36fa5316278db97:t:prompt:1"}','[{"model":"claude-haiku-4-5","tokens":{"input":1000000,"output":0,"reasoning":0,"cache":{"read":0,"write":0}},"charge":{"low":1.0,"high":1.0}}]');
INSERT INTO "turnmeter_records" VALUES('acme','ledger:9f22a7a3ccf04547baf843e2cab2e6db:t:prompt:1',1798695564385426,20000000000,'final','9f22a7a3ccf04547baf843e2cab2e6db','{"harness":"codex","sessionId":"t","outcome":"completed","tokens":{"input":2000000,"output":0,"reasoning":0,"cache":{"read":0,"write":0}},"models":[{"model":"claude-haiku-4-5","tokens":{"input":2000000,"output":0,"reasoning":0,"cache":{"read":0,"write":0}}}],"unprompted":false,"key":"ledger:9f22a7a3ccf04547baf843e2cab2e6db:t:prompt:1"}','[{"model":"claude-haiku-4-5","tokens":{"input":2000000,"output":0,"reasoning":0,"cache":{"read":0,"write":0}},"charge":{"low":2.0,"high":2.0}}]');
INSERT INTO "turnmeter_records" VALUES('acme','unpriced',1793664000000000,2500000000,'final',NULL,'{"harness":"x","outcome":"completed","tokens":{"input":9000000,"output":0},"models":[{"model":"in-house","tokens":{"input":9000000,"output":0}}],"unprompted":false,"startedAt":"2026-11-03T00:00:00Z","key":"unpriced"}','[{"model":"in-house","tokens":{"input":9000000,"output":0}}]');
INSERT INTO "turnmeter_records" VALUES('initech','own rates',1793750400000000,40000000000,'final',NULL,'{"harness":"x","outcome":"completed","tokens":{"input":1000000,"output":0},"models":[{"model":"claude-haiku-4-5","tokens":{"input":1000000,"output":0}}],"unprompted":false,"startedAt":"2026-11-04T00:00:00Z","key":"own rates"}','[{"model":"claude-haiku-4-5","tokens":{"input":1000000,"output":0},"charge":{"low":4.0,"high":4.0}}]');
INSERT INTO "turnmeter_records" VALUES('acme','claude:1cd0757ecff04a4fa2c41817141dc26a',1793836800000000,4000000000,'open','df84bfd10b0d443cae487d508b4a178e','{"harness":"claude","sessionId":"dead","invocationId":"2f06fbb37b2149dfb6c01d9037b189ef","outcome":"unfinished","tokens":{"input":400000,"output":0,"cache":{"read":0,"write":0}},"tokensCaveat":"partial","models":[{"model":"claude-haiku-4-5","tokens":{"input":400000,"output":0,"cache":{"read":0,"write":0}}}],"unprompted":false,"startedAt":"2026-11-05T00:00:00Z","requests":1,"maxRequestInput":400000,"key":"claude:1cd0757ecff04a4fa2c41817141dc26a"}','[{"model":"claude-haiku-4-5","tokens":{"input":400000,"output":0,"cache":{"read":0,"write":0}},"charge":{"low":0.4,"high":0.4,"caveat":"partial","flagged":0.4}}]');
CREATE TABLE turnmeter_runs (
	run_id TEXT NOT NULL, 
	tenant TEXT NOT NULL, 
	reserve BIGINT NOT NULL, 
	expires BIGINT NOT NULL, 
	PRIMARY KEY (run_id)
);
INSERT INTO "turnmeter_runs" VALUES('df84bfd10b0d443cae487d508b4a178e','acme',2500000000,1798696164422602);
CREATE TABLE turnmeter_sessions (
	tenant TEXT NOT NULL, 
	harness TEXT NOT NULL, 
	session_id TEXT NOT NULL, 
	run_id TEXT NOT NULL, 
	state TEXT, 
	last_record TEXT, 
	PRIMARY KEY (tenant, harness, session_id)
);
INSERT INTO "turnmeter_sessions" VALUES('acme','claude','s','01d76418bbf04ee4ad39f73fdabef033','{"version":1,"harness":"claude","sessions":{"s":{"tokens":{"claude-haiku-4-5":{"input":300000,"output":0,"cache":{"read":0,"write":0}}},"cost":0.3,"costByModel":{"claude-haiku-4-5":0.3},"behind":[]}}}','{"harness":"claude","sessionId":"s","invocationId":"524b80a1097145cc9bddfb137cfd6d2b","outcome":"completed","tokens":{"input":200000,"output":0,"cache":{"read":0,"write":0}},"cost":0.2,"models":[{"model":"claude-haiku-4-5","tokens":{"input":200000,"output":0,"cache":{"read":0,"write":0}},"cost":0.2}],"unprompted":false,"startedAt":"2026-11-02T00:00:00Z","requests":1,"maxRequestInput":200000,"key":"claude:4462792791064524977b136dcc18e8a8"}');
INSERT INTO "turnmeter_sessions" VALUES('acme','codex','t','9f22a7a3ccf04547baf843e2cab2e6db','{"version":1,"harness":"codex","sessions":{"t":{"tokens":{"":{"input":3000000,"output":0,"reasoning":0,"cache":{"read":0,"write":0}}},"cost":0.0,"costByModel":{},"behind":["cost"]}}}','{"harness":"codex","sessionId":"t","outcome":"completed","tokens":{"input":2000000,"output":0,"reasoning":0,"cache":{"read":0,"write":0}},"models":[{"model":"claude-haiku-4-5","tokens":{"input":2000000,"output":0,"reasoning":0,"cache":{"read":0,"write":0}}}],"unprompted":false,"key":"ledger:9f22a7a3ccf04547baf843e2cab2e6db:t:prompt:1"}');
INSERT INTO "turnmeter_sessions" VALUES('acme','claude','dead','df84bfd10b0d443cae487d508b4a178e',NULL,NULL);
CREATE TABLE turnmeter_sums (
	tenant TEXT NOT NULL, 
	period TEXT NOT NULL, 
	counted BIGINT NOT NULL, 
	PRIMARY KEY (tenant, period)
);
INSERT INTO "turnmeter_sums" VALUES('acme','2026-11-01',1000000000);
INSERT INTO "turnmeter_sums" VALUES('acme','2026-11',9500000000);
INSERT INTO "turnmeter_sums" VALUES('acme','',39500000000);
INSERT INTO "turnmeter_sums" VALUES('acme','2026-11-02',2000000000);
INSERT INTO "turnmeter_sums" VALUES('acme','2026-12-31',30000000000);
INSERT INTO "turnmeter_sums" VALUES('acme','2026-12',30000000000);
INSERT INTO "turnmeter_sums" VALUES('acme','2026-11-03',2500000000);
INSERT INTO "turnmeter_sums" VALUES('initech','2026-11-04',40000000000);
INSERT INTO "turnmeter_sums" VALUES('initech','2026-11',40000000000);
INSERT INTO "turnmeter_sums" VALUES('initech','',40000000000);
INSERT INTO "turnmeter_sums" VALUES('acme','2026-11-05',4000000000);
CREATE TABLE turnmeter_tenants (
	tenant TEXT NOT NULL, 
	limit_amount BIGINT, 
	limit_per TEXT, 
	PRIMARY KEY (tenant)
);
INSERT INTO "turnmeter_tenants" VALUES('acme',500000000000,NULL);
INSERT INTO "turnmeter_tenants" VALUES('initech',70000000000,'day');
CREATE INDEX turnmeter_records_by_time ON turnmeter_records (tenant, at);
CREATE INDEX turnmeter_records_by_run ON turnmeter_records (run_id, status);
CREATE INDEX turnmeter_runs_by_lease ON turnmeter_runs (tenant, expires);
