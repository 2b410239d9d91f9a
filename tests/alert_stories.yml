# For test_prometheus.py: series with a sample a minute, in promtool's notation, and what fires after two hours.
all is well:
  firing: []
  series:
    'geminga_autorecovery_bookies{cluster="c",zone="a"}': "2x120"
    'geminga_autorecovery_bookies_up{cluster="c",zone="a"}': "2x120"
    'geminga_autorecovery_ledgers_at_risk{cluster="c",zone="a"}': "0x120"
    'geminga_autorecovery_auditor{cluster="c"}': "1x120"
    'geminga_autorecovery_auditor{cluster="c",instance="other"}': "0x120"
    'geminga_metastore_is_leader{cluster="c"}': "1x120"
    'geminga_compactor_leader{cluster="c"}': "1x120"
    'geminga_compactor_leader{cluster="c",instance="other"}': "0x120"
    'geminga_compactor_lag_seconds{cluster="c"}': "20x120"
    'geminga_ready{cluster="c"}': "1x120"
    'bookie_SERVER_STATUS{cluster="c"}': "1x120"
    'bookie_available_bytes{cluster="c"}': "100000-1x120"
    'bookie_damaged_files_total{cluster="c"}': "3x120"
    'up{job="unrelated"}': "0x120"
a zone has just gone:
  firing: [GemingaZoneDown]
  series:
    'geminga_autorecovery_bookies{cluster="c",zone="a"}': "2x120"
    'geminga_autorecovery_bookies_up{cluster="c",zone="a"}': "2x110 0x9"
    'geminga_autorecovery_bookies{cluster="c",zone="b"}': "2x120"
    'geminga_autorecovery_bookies_up{cluster="c",zone="b"}': "2x120"
    'geminga_autorecovery_ledgers_at_risk{cluster="c",zone="b"}': "0x110 5x9"
    'geminga_autorecovery_under_replicated_ledgers{cluster="c"}': "0x110 9x9"
the auditor changes while a zone is down:
  firing: [GemingaZoneDown]
  series:
    'geminga_autorecovery_bookies_up{cluster="c",zone="a",instance="old"}': "0x119 stale"
    'geminga_autorecovery_bookies_up{cluster="c",zone="a",instance="new"}': "_x120 0"
a bookie stays away, and repair is off:
  firing: [GemingaBookiesDown, GemingaZoneLossNotSurvivable, GemingaLedgersUnderReplicated, GemingaLedgersMisplaced, GemingaRepairStalled]
  series:
    'geminga_autorecovery_bookies{cluster="c",zone="a"}': "2x120"
    'geminga_autorecovery_bookies_up{cluster="c",zone="a"}': "1x120"
    'geminga_autorecovery_bookies{cluster="c",zone="b"}': "2x120"
    'geminga_autorecovery_ledgers_at_risk{cluster="c",zone="b"}': "4x120"
    'geminga_autorecovery_under_replicated_ledgers{cluster="c"}': "9x120"
    'geminga_autorecovery_misplaced_ledgers{cluster="c"}': "1x120"
    'geminga_autorecovery_queued_ledgers{cluster="c"}': "9x120"
    'geminga_autorecovery_copied_bytes_total{cluster="c"}': "7x120"
    'geminga_autorecovery_repaired_ledgers_total{cluster="c"}': "1x120"
repair is copying:
  firing: []
  series:
    'geminga_autorecovery_queued_ledgers{cluster="c"}': "9x120"
    'geminga_autorecovery_copied_bytes_total{cluster="c"}': "0+1000x120"
    'geminga_autorecovery_repaired_ledgers_total{cluster="c"}': "0x120"
a cluster of one zone is not expected to survive it:
  firing: []
  series:
    'geminga_autorecovery_bookies{cluster="c",zone="a"}': "1x120"
    'geminga_autorecovery_ledgers_at_risk{cluster="c",zone="a"}': "4x120"
two zones are gone:
  firing: [GemingaLedgersUnavailable, GemingaMetastoreHasNoLeader, GemingaNoAuditor, GemingaBrokerCannotWrite, GemingaNodeNotReady, GemingaTopicWritesBlocked]
  series:
    'geminga_autorecovery_unavailable_ledgers{cluster="c"}': "1x120"
    'geminga_metastore_is_leader{cluster="c"}': "0x120"
    'geminga_autorecovery_auditor{cluster="c"}': "0x120"
    'geminga_broker_can_write{cluster="c"}': "0x120"
    'geminga_ready{cluster="c"}': "0x120"
    'geminga_topic_writes_blocked{cluster="c"}': "1x120"
no metastore node is left to say so:
  firing: [GemingaNodeDown, GemingaMetastoreHasNoLeader]
  series:
    'up{cluster="c",job="metastore"}': "1x100 0x19"
    'geminga_metastore_is_leader{cluster="other"}': "1x120"
no autorecovery node is left to say so:
  firing: [GemingaNodeDown, GemingaNoAuditor]
  series:
    'up{cluster="c",job="autorecovery"}': "1x100 0x19"
a restart is quick:
  firing: []
  series:
    'up{cluster="c",job="broker"}': "1x119 0"
    'geminga_ready{cluster="c"}': "1x117 0x2"
a disk fills:
  firing: [GemingaBookieFillingUp]
  series:
    'bookie_available_bytes{cluster="c"}': "3000-10x120"
    'bookie_SERVER_STATUS{cluster="c"}': "1x120"
a disk is full, slow and damaged:
  firing: [GemingaBookieReadOnly, GemingaBookieDamaged, GemingaPublishSlow, GemingaAuditLogIncomplete]
  series:
    'bookie_available_bytes{cluster="c"}': "1200-10x120"
    'bookie_SERVER_STATUS{cluster="c"}': "0x120"
    'bookie_damaged_files_total{cluster="c"}': "0x100 1x19"
    'pulsar_broker_publish_latency{quantile="0.99"}': "300x120"
    'geminga_audit_missing_total{cluster="c"}': "0+1x120"
a consumer has gone:
  firing: [GemingaBacklogOld, GemingaBacklogNearQuota]
  series:
    'geminga_subscription_oldest_unacked_seconds{topic="t"}': "0+60x120"
    'pulsar_subscription_delayed{topic="t"}': "0x120"
    'pulsar_storage_backlog_size{topic="t"}': "90x120"
    'pulsar_storage_backlog_quota_limit{topic="t"}': "100x120"
an old message is not due yet:
  firing: []
  series:
    'geminga_subscription_oldest_unacked_seconds{topic="t"}': "0+60x120"
    'pulsar_subscription_delayed{topic="t"}': "1x120"
    'pulsar_storage_backlog_size{topic="t"}': "90x120"
the target of a migration is down:
  firing: [GemingaClusterUnreachable, GemingaMigrationFailing]
  series:
    'geminga_lookup_unreachable_clusters{cluster="c"}': "1x120"
    'geminga_lookup_migrations_failing{cluster="c"}': "1x120"
the link to another region breaks:
  firing: [GemingaReplicationLinkDown]
  series:
    'pulsar_replication_disconnected_count{topic="t",remote_cluster="west"}': "0x90 1x29"
    'pulsar_replication_delay_in_seconds{topic="t",remote_cluster="west"}': "0x90 60+60x29"
a link works, and falls behind:
  firing: [GemingaReplicationLagging]
  series:
    'pulsar_replication_disconnected_count{topic="t",remote_cluster="west"}': "0x120"
    'pulsar_replication_delay_in_seconds{topic="t",remote_cluster="west"}': "0+5x120"
a link is away for a moment, and catches up:
  firing: []
  series:
    'pulsar_replication_disconnected_count{topic="t",remote_cluster="west"}': "0x110 1x3 0x5"
    'pulsar_replication_delay_in_seconds{topic="t",remote_cluster="west"}': "0x110 60+60x6 9 0x1"
a busy group keeps up, on a store that seldom fails:
  firing: []
  series:
    'geminga_stream_group_lag{namespace="n",topic="t",group="g"}': "5000000x120"
    'geminga_stream_group_lag{namespace="n"}': "9x120"
    'geminga_stream_in_records_total{namespace="n",topic="t"}': "0+60000000x120"
    'geminga_stream_in_records_total{namespace="n"}': "0x120"
    'geminga_stream_pending_bytes{wal="objects"}': "900x120"
    'geminga_stream_flushes_total{wal="objects"}': "0+300x120"
    'geminga_object_requests_total{op="put"}': "0+300x120"
    'geminga_object_failures_total{op="put"}': "0+1x120"
another broker takes over the figures of streams:
  firing: []
  series:
    'geminga_stream_group_lag{topic="t",group="g",instance="old"}': "100x100 stale"
    'geminga_stream_group_lag{topic="t",group="g",instance="new"}': "_x101 100x19"
    'geminga_stream_in_records_total{topic="t",instance="old"}': "0+1000x100 stale"
    'geminga_stream_in_records_total{topic="t",instance="new"}': "_x101 0+1000x19"
a group has stopped:
  firing: [GemingaStreamGroupLagging]
  series:
    'geminga_stream_group_lag{topic="t",group="g"}': "0x80 2+2x39"
    'geminga_stream_in_records_total{topic="t"}': "0+2x120"
the object store refuses everything:
  firing: [GemingaObjectStoreFailing, GemingaStreamWritesStalled]
  series:
    'geminga_object_requests_total{op="put"}': "0+300x120"
    'geminga_object_failures_total{op="put"}': "0x100 300+300x19"
    'geminga_stream_pending_bytes{wal="objects"}': "0x100 900x19"
    'geminga_stream_flushes_total{wal="objects"}': "0+300x100 30000x19"
every compactor is gone:
  firing: [GemingaNodeDown, GemingaNoCompactor]
  series:
    'up{cluster="c",job="compactor"}': "1x100 0x19"
a table cannot be committed:
  firing: [GemingaCompactionFailing, GemingaTablesLagging]
  series:
    'geminga_compactor_failing_topics{cluster="c"}': "0x90 1x29"
    'geminga_compactor_lag_seconds{cluster="c"}': "0x90 60+60x29"
