CREATE TABLE turnmeter_entries (
	tenant TEXT NOT NULL, 
	number BIGINT NOT NULL, 
	posted_at BIGINT NOT NULL, 
	used_at BIGINT NOT NULL, 
	kind TEXT NOT NULL, 
	"key" TEXT NOT NULL, 
	model TEXT NOT NULL, 
	amount BIGINT NOT NULL, 
	flagged BIGINT NOT NULL, 
	tags TEXT, 
	note TEXT NOT NULL, 
	PRIMARY KEY (tenant, number)
);
INSERT INTO "turnmeter_entries" VALUES('acme',1,1798698331356868,1796083200000000,'usage','claude:ad6c8d86a37b480798e3b118a08458ca','claude-haiku-4-5',1000000000,0,'{"user": "ann"}','');
INSERT INTO "turnmeter_entries" VALUES('acme',2,1798698331425054,1796083200000000,'usage','claude:6d744b184f14438ead25b7cf834f73a4','claude-haiku-4-5',2000000000,0,'{"user": "ann"}','');
INSERT INTO "turnmeter_entries" VALUES('acme',3,1798698331468703,1798698331456454,'usage','ledger:bdca8e037a754ae8a2f362220f8ad0b3:1','claude-haiku-4-5',10000000000,0,NULL,'');
INSERT INTO "turnmeter_entries" VALUES('acme',4,1798698331516724,1798698331504721,'usage','ledger:ed056bf812614b7881f1314a245b5046:1','claude-haiku-4-5',20000000000,0,NULL,'');
INSERT INTO "turnmeter_entries" VALUES('acme',5,1798698331547815,1798698331547815,'adjustment','refund','',-10000000000,0,NULL,'a failed job');
CREATE TABLE turnmeter_format (
	version BIGINT NOT NULL, 
	PRIMARY KEY (version)
);
INSERT INTO "turnmeter_format" VALUES(2);
CREATE TABLE turnmeter_limits (
	tenant TEXT NOT NULL, 
	scope TEXT NOT NULL, 
	name TEXT NOT NULL, 
	amount BIGINT NOT NULL, 
	per TEXT, 
	PRIMARY KEY (tenant, scope, name)
);
INSERT INTO "turnmeter_limits" VALUES('acme','','',500000000000,NULL);
INSERT INTO "turnmeter_limits" VALUES('acme','user=ann','trial',50000000000,NULL);
CREATE TABLE turnmeter_lines (
	tenant TEXT NOT NULL, 
	id TEXT NOT NULL, 
	position BIGINT NOT NULL, 
	at BIGINT NOT NULL, 
	tags TEXT, 
	model TEXT NOT NULL, 
	input BIGINT, 
	output BIGINT, 
	read BIGINT, 
	write BIGINT, 
	reasoning BIGINT, 
	write_5m BIGINT, 
	write_1h BIGINT, 
	low BIGINT, 
	high BIGINT, 
	flagged BIGINT, 
	caveat TEXT, 
	reported BOOLEAN, 
	shows_spend BOOLEAN NOT NULL, 
	PRIMARY KEY (tenant, id, position)
);
INSERT INTO "turnmeter_lines" VALUES('acme','ledger:078cef13b69c43868df1419e333424bc:1',0,1796083200000000,'{"user": "ann"}','claude-haiku-4-5',100000,0,0,0,NULL,NULL,NULL,1000000000,1000000000,0,NULL,1,1);
INSERT INTO "turnmeter_lines" VALUES('acme','ledger:44a804dbfaf14a88962a1af9a0e284cd:1',0,1796083200000000,'{"user": "ann"}','claude-haiku-4-5',200000,0,0,0,NULL,NULL,NULL,2000000000,2000000000,0,NULL,1,1);
INSERT INTO "turnmeter_lines" VALUES('acme','ledger:bdca8e037a754ae8a2f362220f8ad0b3:1',0,1798698331456454,NULL,'claude-haiku-4-5',1000000,0,0,0,0,NULL,NULL,10000000000,10000000000,0,NULL,0,1);
INSERT INTO "turnmeter_lines" VALUES('acme','ledger:ed056bf812614b7881f1314a245b5046:1',0,1798698331504721,NULL,'claude-haiku-4-5',2000000,0,0,0,0,NULL,NULL,20000000000,20000000000,0,NULL,0,1);
INSERT INTO "turnmeter_lines" VALUES('acme','92a892e654cb4bdfb36fa35a574d902c',0,1796083200000000,NULL,'in-house',500000,0,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,1);
INSERT INTO "turnmeter_lines" VALUES('acme','ledger:2a3a31360b9f4330a8bbf2293ae3ea5f:1',0,1796083200000000,NULL,'claude-haiku-4-5',400000,0,0,0,NULL,NULL,NULL,4000000000,4000000000,4000000000,'partial',0,1);
CREATE TABLE turnmeter_names (
	name TEXT NOT NULL, 
	tenant TEXT NOT NULL, 
	id TEXT NOT NULL, 
	PRIMARY KEY (name, tenant)
);
INSERT INTO "turnmeter_names" VALUES('ledger:078cef13b69c43868df1419e333424bc:1','acme','ledger:078cef13b69c43868df1419e333424bc:1');
INSERT INTO "turnmeter_names" VALUES('claude:ad6c8d86a37b480798e3b118a08458ca','acme','ledger:078cef13b69c43868df1419e333424bc:1');
INSERT INTO "turnmeter_names" VALUES('ledger:44a804dbfaf14a88962a1af9a0e284cd:1','acme','ledger:44a804dbfaf14a88962a1af9a0e284cd:1');
INSERT INTO "turnmeter_names" VALUES('claude:6d744b184f14438ead25b7cf834f73a4','acme','ledger:44a804dbfaf14a88962a1af9a0e284cd:1');
INSERT INTO "turnmeter_names" VALUES('ledger:bdca8e037a754ae8a2f362220f8ad0b3:1','acme','ledger:bdca8e037a754ae8a2f362220f8ad0b3:1');
INSERT INTO "turnmeter_names" VALUES('ledger:codex:t:=(1000000, 0, 0, 0)','acme','ledger:bdca8e037a754ae8a2f362220f8ad0b3:1');
INSERT INTO "turnmeter_names" VALUES('ledger:codex:t:@[1000000, 0, 0, 0]0','acme','ledger:bdca8e037a754ae8a2f362220f8ad0b3:1');
INSERT INTO "turnmeter_names" VALUES('ledger:ed056bf812614b7881f1314a245b5046:1','acme','ledger:ed056bf812614b7881f1314a245b5046:1');
INSERT INTO "turnmeter_names" VALUES('ledger:codex:t:=(3000000, 0, 0, 0)','acme','ledger:ed056bf812614b7881f1314a245b5046:1');
INSERT INTO "turnmeter_names" VALUES('ledger:codex:t:@[3000000, 0, 0, 0]0','acme','ledger:ed056bf812614b7881f1314a245b5046:1');
INSERT INTO "turnmeter_names" VALUES('ledger:codex:t:=(2000000, 0, 0, 0)','acme','ledger:ed056bf812614b7881f1314a245b5046:1');
INSERT INTO "turnmeter_names" VALUES('92a892e654cb4bdfb36fa35a574d902c','acme','92a892e654cb4bdfb36fa35a574d902c');
INSERT INTO "turnmeter_names" VALUES('ledger:2a3a31360b9f4330a8bbf2293ae3ea5f:1','acme','ledger:2a3a31360b9f4330a8bbf2293ae3ea5f:1');
INSERT INTO "turnmeter_names" VALUES('claude:e06f29e6f1ca4d2d8fd9abb57954cad7','acme','ledger:2a3a31360b9f4330a8bbf2293ae3ea5f:1');
CREATE TABLE turnmeter_records (
	tenant TEXT NOT NULL, 
	id TEXT NOT NULL, 
	at BIGINT NOT NULL, 
	counted BIGINT NOT NULL, 
	charged BIGINT NOT NULL, 
	unpriced_lines BIGINT NOT NULL, 
	session TEXT, 
	size BIGINT NOT NULL, 
	kind TEXT NOT NULL, 
	has_mark BOOLEAN NOT NULL, 
	awaits TEXT, 
	open_in TEXT, 
	record TEXT, 
	part TEXT NOT NULL, 
	PRIMARY KEY (tenant, id)
);
INSERT INTO "turnmeter_records" VALUES('acme','ledger:078cef13b69c43868df1419e333424bc:1',1796083200000000,1000000000,1000000000,0,'claude:s',100000,'streamed',1,'',NULL,'{"harness":"claude","sessionId":"s","invocationId":"2fc0477f5ff74d22b34ba11732578ba4","outcome":"completed","tokens":{"input":100000,"output":0,"cache":{"read":0,"write":0}},"cost":0.1,"models":[{"model":"claude-haiku-4-5","tokens":{"input":100000,"output":0,"cache":{"read":0,"write":0}},"cost":0.1}],"unprompted":false,"startedAt":"2026-12-01T00:00:00Z","requests":1,"maxRequestInput":100000,"key":"claude:ad6c8d86a37b480798e3b118a08458ca"}','{"names":["ledger:078cef13b69c43868df1419e333424bc:1","claude:ad6c8d86a37b480798e3b118a08458ca"],"session":"claude:s","tags":{"user":"ann"},"told":{"harness":"claude","sessionId":"s","invocationId":"2fc0477f5ff74d22b34ba11732578ba4","tokens":{"input":100000,"output":0,"cache":{}},"cost":0.1,"models":[{"model":"claude-haiku-4-5","tokens":{"input":100000,"output":0,"cache":{}},"cost":0.1}],"startedAt":"2026-12-01T00:00:00Z","requests":1,"maxRequestInput":100000,"key":"claude:ad6c8d86a37b480798e3b118a08458ca"},"step":{"wasAnswered":true,"tokens":{"claude-haiku-4-5":{"input":100000,"output":0,"cache":{}}},"cost":0.1,"counted":{"claude-haiku-4-5":{"input":100000,"output":0,"cache":{}}},"witness":{"input":100000,"output":0,"cache":{}},"sawAll":true,"shown":{"claude-haiku-4-5":{"input":100000,"output":0,"cache":{}}}},"mark":{"tokens":{"claude-haiku-4-5":{"input":100000,"output":0,"cache":{}}},"cost":0.1,"costByModel":{"claude-haiku-4-5":0.1}},"floor":0,"runId":"078cef13b69c43868df1419e333424bc","reserve":2500000000,"began":1798698331.2964332}');
INSERT INTO "turnmeter_records" VALUES('acme','ledger:44a804dbfaf14a88962a1af9a0e284cd:1',1796083200000000,2000000000,2000000000,0,'claude:s',300000,'streamed',1,'100000',NULL,'{"harness":"claude","sessionId":"s","invocationId":"aeb5f2ffd57b4bf0977c8f7dd701a585","outcome":"completed","tokens":{"input":200000,"output":0,"cache":{"read":0,"write":0}},"cost":0.2,"models":[{"model":"claude-haiku-4-5","tokens":{"input":200000,"output":0,"cache":{"read":0,"write":0}},"cost":0.2,"groups":[{"tokens":{"input":200000,"output":0,"cache":{"read":0,"write":0}},"minInput":200000,"maxInput":200000}]}],"unprompted":false,"startedAt":"2026-12-01T00:00:00Z","requests":1,"maxRequestInput":200000,"key":"claude:6d744b184f14438ead25b7cf834f73a4"}','{"names":["ledger:44a804dbfaf14a88962a1af9a0e284cd:1","claude:6d744b184f14438ead25b7cf834f73a4"],"session":"claude:s","tags":{"user":"ann"},"told":{"harness":"claude","sessionId":"s","invocationId":"aeb5f2ffd57b4bf0977c8f7dd701a585","tokens":{"input":200000,"output":0,"cache":{}},"cost":0.3,"models":[{"model":"claude-haiku-4-5","tokens":{"input":200000,"output":0,"cache":{}},"cost":0.3,"groups":[{"tokens":{"input":200000,"output":0,"cache":{}},"minInput":200000,"maxInput":200000}]}],"startedAt":"2026-12-01T00:00:00Z","requests":1,"maxRequestInput":200000,"key":"claude:6d744b184f14438ead25b7cf834f73a4"},"step":{"wasAnswered":true,"tokens":{"claude-haiku-4-5":{"input":300000,"output":0,"cache":{}}},"cost":0.3,"counted":{"claude-haiku-4-5":{"input":200000,"output":0,"cache":{}}},"witness":{"input":200000,"output":0,"cache":{}},"sawAll":true,"shown":{"claude-haiku-4-5":{"input":200000,"output":0,"cache":{}}}},"mark":{"tokens":{"claude-haiku-4-5":{"input":300000,"output":0,"cache":{}}},"cost":0.3,"costByModel":{"claude-haiku-4-5":0.3}},"floor":100000,"isResumed":true,"runId":"44a804dbfaf14a88962a1af9a0e284cd","reserve":2500000000,"began":1798698331.3799164}');
INSERT INTO "turnmeter_records" VALUES('acme','ledger:bdca8e037a754ae8a2f362220f8ad0b3:1',1798698331456454,10000000000,10000000000,0,'codex:t',1000000,'streamed',1,'',NULL,'{"harness":"codex","sessionId":"t","outcome":"completed","tokens":{"input":1000000,"output":0,"reasoning":0,"cache":{"read":0,"write":0}},"models":[{"model":"claude-haiku-4-5","tokens":{"input":1000000,"output":0,"reasoning":0,"cache":{"read":0,"write":0}}}],"unprompted":false,"key":"ledger:bdca8e037a754ae8a2f362220f8ad0b3:1"}','{"names":["ledger:bdca8e037a754ae8a2f362220f8ad0b3:1","ledger:codex:t:=(1000000, 0, 0, 0)","ledger:codex:t:@[1000000, 0, 0, 0]0"],"session":"codex:t","told":{"harness":"codex","sessionId":"t","tokens":{"input":1000000,"output":0,"reasoning":0,"cache":{}},"models":[{"model":"claude-haiku-4-5","tokens":{"input":1000000,"output":0,"reasoning":0,"cache":{}}}]},"step":{"wasAnswered":true,"tokens":{"":{"input":1000000,"output":0,"reasoning":0,"cache":{}}},"counted":{"":{"input":1000000,"output":0,"reasoning":0,"cache":{}}}},"mark":{"tokens":{"":{"input":1000000,"output":0,"reasoning":0,"cache":{}}}},"floor":0,"runId":"bdca8e037a754ae8a2f362220f8ad0b3","reserve":2500000000,"began":1798698331.4461246}');
INSERT INTO "turnmeter_records" VALUES('acme','ledger:ed056bf812614b7881f1314a245b5046:1',1798698331504721,20000000000,20000000000,0,'codex:t',3000000,'streamed',1,'',NULL,'{"harness":"codex","sessionId":"t","outcome":"completed","tokens":{"input":2000000,"output":0,"reasoning":0,"cache":{"read":0,"write":0}},"models":[{"model":"claude-haiku-4-5","tokens":{"input":2000000,"output":0,"reasoning":0,"cache":{"read":0,"write":0}}}],"unprompted":false,"key":"ledger:ed056bf812614b7881f1314a245b5046:1"}','{"names":["ledger:ed056bf812614b7881f1314a245b5046:1","ledger:codex:t:=(3000000, 0, 0, 0)","ledger:codex:t:@[3000000, 0, 0, 0]0","ledger:codex:t:=(2000000, 0, 0, 0)"],"session":"codex:t","told":{"harness":"codex","sessionId":"t","tokens":{"input":3000000,"output":0,"reasoning":0,"cache":{}},"models":[{"model":"claude-haiku-4-5","tokens":{"input":3000000,"output":0,"reasoning":0,"cache":{}}}]},"step":{"wasAnswered":true,"tokens":{"":{"input":3000000,"output":0,"reasoning":0,"cache":{}}},"counted":{"":{"input":3000000,"output":0,"reasoning":0,"cache":{}}}},"mark":{"tokens":{"":{"input":3000000,"output":0,"reasoning":0,"cache":{}}}},"floor":1000000,"isResumed":true,"runId":"ed056bf812614b7881f1314a245b5046","reserve":2500000000,"began":1798698331.4918501}');
INSERT INTO "turnmeter_records" VALUES('acme','92a892e654cb4bdfb36fa35a574d902c',1796083200000000,50000000000,0,1,NULL,0,'added',0,NULL,NULL,'{"harness":"x","outcome":"completed","tokens":{"input":500000,"output":0},"models":[{"model":"in-house","tokens":{"input":500000,"output":0}}],"unprompted":false,"startedAt":"2026-12-01T00:00:00Z","key":"92a892e654cb4bdfb36fa35a574d902c"}','{"names":["92a892e654cb4bdfb36fa35a574d902c"],"logged":{"harness":"x","tokens":{"input":500000,"output":0},"models":[{"model":"in-house","tokens":{"input":500000,"output":0}}],"startedAt":"2026-12-01T00:00:00Z","key":"92a892e654cb4bdfb36fa35a574d902c"},"isAdded":true,"isResumed":true,"reserve":2500000000,"began":1798698331.539976}');
INSERT INTO "turnmeter_records" VALUES('acme','ledger:2a3a31360b9f4330a8bbf2293ae3ea5f:1',1796083200000000,4000000000,4000000000,0,'claude:d',0,'streamed',0,NULL,'2a3a31360b9f4330a8bbf2293ae3ea5f','{"harness":"claude","sessionId":"d","invocationId":"8e3df018901945b6b489d37f96c9b246","outcome":"unfinished","tokens":{"input":400000,"output":0,"cache":{"read":0,"write":0}},"tokensCaveat":"partial","models":[{"model":"claude-haiku-4-5","tokens":{"input":400000,"output":0,"cache":{"read":0,"write":0}},"groups":[{"tokens":{"input":400000,"output":0,"cache":{"read":0,"write":0}},"minInput":400000,"maxInput":400000}]}],"unprompted":false,"startedAt":"2026-12-01T00:00:00Z","requests":1,"maxRequestInput":400000,"key":"claude:e06f29e6f1ca4d2d8fd9abb57954cad7"}','{"names":["ledger:2a3a31360b9f4330a8bbf2293ae3ea5f:1","claude:e06f29e6f1ca4d2d8fd9abb57954cad7"],"session":"claude:d","told":{"harness":"claude","sessionId":"d","invocationId":"8e3df018901945b6b489d37f96c9b246","outcome":"unfinished","tokens":{"input":400000,"output":0,"cache":{}},"tokensCaveat":"partial","models":[{"model":"claude-haiku-4-5","tokens":{"input":400000,"output":0,"cache":{}},"groups":[{"tokens":{"input":400000,"output":0,"cache":{}},"minInput":400000,"maxInput":400000}]}],"startedAt":"2026-12-01T00:00:00Z","requests":1,"maxRequestInput":400000,"key":"claude:e06f29e6f1ca4d2d8fd9abb57954cad7"},"floor":0,"runId":"2a3a31360b9f4330a8bbf2293ae3ea5f","isOpen":true,"reserve":2500000000,"began":1798698333.0699596}');
CREATE TABLE turnmeter_runs (
	tenant TEXT NOT NULL, 
	run_id TEXT NOT NULL, 
	expires BIGINT NOT NULL, 
	held BIGINT NOT NULL, 
	if_dead BIGINT NOT NULL, 
	tags TEXT, 
	PRIMARY KEY (tenant, run_id)
);
INSERT INTO "turnmeter_runs" VALUES('acme','2a3a31360b9f4330a8bbf2293ae3ea5f',1798698334141915,0,0,NULL);
CREATE TABLE turnmeter_tenants (
	tenant TEXT NOT NULL, 
	PRIMARY KEY (tenant)
);
INSERT INTO "turnmeter_tenants" VALUES('acme');
CREATE TABLE turnmeter_totals (
	tenant TEXT NOT NULL, 
	scope TEXT NOT NULL, 
	period TEXT NOT NULL, 
	counted BIGINT NOT NULL, 
	charged BIGINT NOT NULL, 
	credited BIGINT NOT NULL, 
	PRIMARY KEY (tenant, scope, period)
);
INSERT INTO "turnmeter_totals" VALUES('acme','','2026-12-31',37000000000,37000000000,10000000000);
INSERT INTO "turnmeter_totals" VALUES('acme','user=ann','2026-12-31',3000000000,3000000000,0);
INSERT INTO "turnmeter_totals" VALUES('acme','','2026-12',87000000000,37000000000,10000000000);
INSERT INTO "turnmeter_totals" VALUES('acme','user=ann','2026-12',3000000000,3000000000,0);
INSERT INTO "turnmeter_totals" VALUES('acme','','',87000000000,37000000000,10000000000);
INSERT INTO "turnmeter_totals" VALUES('acme','user=ann','',3000000000,3000000000,0);
INSERT INTO "turnmeter_totals" VALUES('acme','','2026-12-01',50000000000,0,0);
CREATE INDEX turnmeter_entries_by_key ON turnmeter_entries (tenant, "key");
CREATE INDEX turnmeter_lines_by_time ON turnmeter_lines (tenant, at);
CREATE INDEX turnmeter_records_by_awaited ON turnmeter_records (tenant, awaits, size);
CREATE INDEX turnmeter_records_by_size ON turnmeter_records (tenant, size);
CREATE INDEX turnmeter_records_by_run ON turnmeter_records (tenant, open_in);
CREATE INDEX turnmeter_records_by_place ON turnmeter_records (tenant, session, size);
CREATE INDEX turnmeter_records_by_time ON turnmeter_records (tenant, at);
