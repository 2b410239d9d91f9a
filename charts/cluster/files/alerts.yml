# Prometheus's rules for Geminga. Scrape jobs are named by role, and targets have a `cluster` label: see docs/monitoring.md.
groups:
  - name: geminga-safety
    rules:
      - alert: GemingaZoneDown
        expr: max by (cluster, zone) (geminga_autorecovery_bookies_up) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "No bookie of zone {{ $labels.zone }} answers"
          description: "Run `geminga check` before anything else is stopped."
      - alert: GemingaBookiesDown
        expr: max by (cluster, zone) (geminga_autorecovery_bookies - (geminga_autorecovery_bookies_up > 0)) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} bookies of zone {{ $labels.zone }} do not answer"
          description: "Bring them back, or decommission them. `geminga status` names them."
      - alert: GemingaLedgersUnavailable
        expr: max by (cluster) (geminga_autorecovery_unavailable_ledgers) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} ledgers have entries with no copy within reach"
          description: "Bring their bookies back. `geminga status` names them."
      - alert: GemingaZoneLossNotSurvivable
        expr: |
          max by (cluster, zone) (geminga_autorecovery_ledgers_at_risk) > 0
          and on (cluster) count by (cluster) (max by (cluster, zone) (geminga_autorecovery_bookies)) > 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} ledgers would not survive the loss of zone {{ $labels.zone }}"
          description: "`geminga check` names their topics. Bring absent bookies back, or raise the quorum."
      - alert: GemingaLedgersUnderReplicated
        expr: max by (cluster) (geminga_autorecovery_under_replicated_ledgers) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} ledgers lack copies"
          description: "`geminga status` says what repair waits for."
      - alert: GemingaLedgersMisplaced
        expr: max by (cluster) (geminga_autorecovery_misplaced_ledgers) > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} ledgers are spread worse than they could be"
          description: "`geminga status` says what repair waits for."
      - alert: GemingaRepairStalled
        expr: |
          max by (cluster) (geminga_autorecovery_queued_ledgers) > 0
          unless sum by (cluster) (increase(geminga_autorecovery_copied_bytes_total[10m]) + increase(geminga_autorecovery_repaired_ledgers_total[10m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} ledgers could be repaired, and nothing is being copied"
          description: "See whether repair has been left off. `geminga status` has the causes of failures."
      - alert: GemingaNoAuditor
        expr: |
          max by (cluster) (geminga_autorecovery_auditor) == 0
          or max by (cluster) (up{job="autorecovery"}) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "No autorecovery node audits the ledgers"
          description: "Nothing is repaired, and the alerts on zones and ledgers are blind. Start an autorecovery node."
  - name: geminga-nodes
    rules:
      - alert: GemingaNodeDown
        expr: up{job=~"broker|bookie|metastore|autorecovery|compactor|lookup"} == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "The {{ $labels.job }} at {{ $labels.instance }} cannot be scraped"
          description: "It is down or cut off, or it refuses the scraper's token."
      - alert: GemingaNodeNotReady
        expr: geminga_ready == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The {{ $labels.job }} at {{ $labels.instance }} is not ready"
          description: "Its log says what it waits for."
      - alert: GemingaMetastoreHasNoLeader
        expr: |
          max by (cluster) (geminga_metastore_is_leader) == 0
          or max by (cluster) (up{job="metastore"}) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The metastore has no leader"
          description: "Loaded topics carry on, but none loads or moves. Bring a majority of its nodes back."
      - alert: GemingaBrokerCannotWrite
        expr: geminga_broker_can_write == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The broker at {{ $labels.instance }} has too few writable bookies"
          description: "Sends wait. Bring bookies back, or free their disks."
      - alert: GemingaPublishSlow
        expr: pulsar_broker_publish_latency{quantile="0.99"} > 250
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Storing a message takes over 250 ms at {{ $labels.instance }}"
          description: "Compare bookie_journal_JOURNAL_SYNC across the bookies."
      - alert: GemingaBookieReadOnly
        expr: bookie_SERVER_STATUS == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The bookie at {{ $labels.instance }} is full"
          description: "Clear backlogs, shorten retention, or add bookies."
      - alert: GemingaBookieFillingUp
        expr: predict_linear(bookie_available_bytes[1h], 6 * 3600) < 0 and bookie_SERVER_STATUS == 1
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "The bookie at {{ $labels.instance }} will be full within six hours"
          description: "Look for the largest pulsar_storage_size, and for subscriptions that nobody reads."
      - alert: GemingaBookieDamaged
        expr: increase(bookie_damaged_files_total[1h]) > 0
        labels: {severity: warning}
        annotations:
          summary: "The bookie at {{ $labels.instance }} has found damage on its disk"
          description: "Repair makes the copies again. Replace the disk if it recurs."
      - alert: GemingaAuditLogIncomplete
        expr: increase(geminga_audit_missing_total[1h]) > 0
        labels: {severity: warning}
        annotations:
          summary: "The audit log of {{ $labels.instance }} lacks entries"
          description: "Look at the disk of its --audit-dir."
  - name: geminga-topics
    rules:
      - alert: GemingaTopicWritesBlocked
        expr: max by (cluster, namespace, topic) (geminga_topic_writes_blocked) > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "Sends to {{ or $labels.topic $labels.namespace }} wait for bookies"
          description: "The topic's stats say why, in writesBlockedBy."
      - alert: GemingaBacklogNearQuota
        expr: max by (cluster, namespace, topic) (pulsar_storage_backlog_size / pulsar_storage_backlog_quota_limit) > 0.8
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The backlog of {{ $labels.topic }} is over 80% of its quota"
          description: "At the quota, producers are held or refused, or messages dropped."
      - alert: GemingaBacklogOld
        expr: |
          max by (cluster, namespace, topic, subscription) (
            geminga_subscription_oldest_unacked_seconds unless pulsar_subscription_delayed > 0
          ) > 3600
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "A subscription of {{ or $labels.topic $labels.namespace }} has a message that is over an hour old"
          description: "Its consumers are gone, slow, or stuck on one message."
  - name: geminga-streams
    rules:
      - alert: GemingaObjectStoreFailing
        expr: |
          sum by (cluster, op) (rate(geminga_object_failures_total[5m]))
          / sum by (cluster, op) (rate(geminga_object_requests_total[5m])) > 0.05
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "The object store fails {{ $value | humanizePercentage }} of {{ $labels.op }} requests"
          description: "The logs of brokers and compactors have its answers. Look at its credentials, quota and health."
      - alert: GemingaStreamWritesStalled
        expr: geminga_stream_pending_bytes > 0 unless increase(geminga_stream_flushes_total[2m]) > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "The broker at {{ $labels.instance }} stores nothing in the WAL on {{ $labels.wal }}"
          description: "Kafka's producers wait. Look at that store, and at the metastore."
      - alert: GemingaStreamGroupLagging
        expr: |
          max by (cluster, namespace, topic, group) (geminga_stream_group_lag{group!=""})
          > on (cluster, namespace, topic) group_left ()
          sum by (cluster, namespace, topic) (increase(geminga_stream_in_records_total[15m]))
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The group {{ $labels.group }} is over 15 minutes behind on {{ $labels.namespace }}/{{ $labels.topic }}"
          description: "Its consumers are gone, slow or stuck. `geminga streams group` shows on which partitions."
      - alert: GemingaNoCompactor
        expr: |
          max by (cluster) (geminga_compactor_leader) == 0
          or max by (cluster) (up{job="compactor"}) == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "No compactor leads"
          description: "Tables stand still, and the WAL's index grows in the metastore. Start a compactor."
      - alert: GemingaCompactionFailing
        expr: max by (cluster) (geminga_compactor_failing_topics) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} topics cannot be compacted"
          description: "The leading compactor's log names them, and `geminga table show` has a table's cause."
      - alert: GemingaTablesLagging
        expr: max by (cluster) (geminga_compactor_lag_seconds) > 300
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Records wait over five minutes to be in their table"
          description: "Add compactors, or raise --compaction-workers."
  - name: geminga-geo
    rules:
      - alert: GemingaReplicationLinkDown
        expr: sum by (cluster, remote_cluster) (pulsar_replication_disconnected_count) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} topics cannot replicate to {{ $labels.remote_cluster }}"
          description: "A failover would lack what they are sent meanwhile. `geminga geo status` has the cause."
      - alert: GemingaReplicationLagging
        expr: |
          max by (cluster, namespace, remote_cluster) (
            pulsar_replication_delay_in_seconds unless pulsar_replication_disconnected_count > 0
          ) > 300
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.remote_cluster }} is over five minutes behind in {{ $labels.namespace }}"
          description: "The link works, and is too slow. Look at the network, and at the namespace's replicatorDispatchRate."
  - name: geminga-region
    rules:
      - alert: GemingaClusterUnreachable
        expr: geminga_lookup_unreachable_clusters > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "The lookup node at {{ $labels.instance }} reaches no broker of some cluster"
          description: "`geminga clusters list` says which."
      - alert: GemingaMigrationFailing
        expr: max by (cluster) (geminga_lookup_migrations_failing) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} migrations make no progress"
          description: "`geminga migrate status` has the cause."
