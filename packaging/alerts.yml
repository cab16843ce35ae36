# Prometheus alert rules for HOPPER. docs/monitoring.md says how to load them, and what to do about each alert.
groups:
  - name: hopper-controller
    rules:
      - alert: HopperNoLeader
        expr: |
          count by (job) (up{job=~"hopper-controller.*"} or hopper_controller_leader)
          unless on (job) hopper_controller_leader == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "No controller of {{ $labels.job }} leads."
          description: "Traffic goes on, but nodes learn of no revocation, and no grant ends. Start a controller."

      - alert: HopperSeveralLeaders
        expr: sum by (job) (hopper_controller_leader) > 1
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} controllers of {{ $labels.job }} say that they lead."
          description: "One is cut off from the database, or they use different states. Read their logs."

      - alert: HopperControllerDown
        expr: up{job=~"hopper-controller.*"} == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The controller at {{ $labels.instance }} does not answer Prometheus."
          description: "While it is down it cannot take over. Run 'systemctl status hopper-controller' there."

      - alert: HopperDatabaseDown
        expr: hopper_controller_database_up == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The controller at {{ $labels.instance }} cannot reach its database."
          description: "Traffic goes on, but nothing can be changed or revoked until the database is back."

      - alert: HopperRekeyStuck
        expr: |
          max by (domain) (
            hopper_controller_rekeying * on (job, instance) group_left (domain) hopper_controller_build_info
          ) == 1
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.domain }} has been rekeying for an hour."
          description: "Keys that were withdrawn still pass routers. Run 'hopper status'."

      - alert: HopperRecoveryStuck
        expr: |
          max by (domain) (
            hopper_controller_recovering * on (job, instance) group_left (domain) hopper_controller_build_info
          ) == 1
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "The state of {{ $labels.domain }} has been catching up with its nodes for half an hour."
          description: "It was restored or rolled back. Run 'hopper status'."

      - alert: HopperControllerForgedPackets
        # A reason's counter appears with its first packet, which increase() does not count.
        expr: |
          increase(hopper_controller_dropped_packets_total{reason=~"bad_tag|bad_seal"}[10m]) > 0
          or (
            hopper_controller_dropped_packets_total{reason=~"bad_tag|bad_seal"} > 0
            unless hopper_controller_dropped_packets_total offset 10m
          ) and on (job, instance) hopper_controller_serial offset 10m
        labels: {severity: critical}
        annotations:
          summary: "The controller at {{ $labels.instance }} gets packets with a {{ $labels.reason }}."
          description: "There is an attack, or NAT on the path. 'hopper status' lists the alarms."

      - alert: HopperNodeSilent
        expr: |
          max by (domain, node) (
            hopper_controller_node_state{state="silent"}
            * on (job, instance) group_left (domain) hopper_controller_build_info
          ) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The controller no longer hears from {{ $labels.node }}."
          description: "It loses its traffic at the next rekey. Run 'hopperctl doctor' there, or check its battery."

      - alert: HopperNodeBehind
        expr: |
          max by (domain, node) (
            hopper_controller_node_state{state="updating"}
            * on (job, instance) group_left (domain) hopper_controller_build_info
          ) == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.node }} does not take its latest bundle."
          description: "It enforces an older policy. Run 'hopper status'."

      - alert: HopperFlowUnused
        expr: |
          max by (domain, rule, from, to, services) (
            hopper_controller_rule_idle_seconds * on (job, instance) group_left (domain) hopper_controller_build_info
          ) > 30 * 86400
        labels: {severity: info}
        annotations:
          summary: "No packet has gone from {{ $labels.from }} to {{ $labels.to }} by {{ $labels.services }} in 30 days."
          description: "If the flow is no longer needed, remove it from the policy: {{ $labels.rule }}."

  # The controller and hopperd both tell of a node. Either is enough, and together they raise one alert.
  - name: hopper-nodes
    rules:
      - record: node:hopper_passed_packets:max
        expr: |
          max by (domain, node) (
            hopper_controller_node_passed_packets_total
              * on (job, instance) group_left (domain) hopper_controller_build_info
            or hopper_node_passed_packets_total * on (job, instance) group_left (domain, node) hopper_node_info
          )

      - record: node_reason:hopper_failed_packets:max
        expr: |
          max by (domain, node, reason, fate) (
            label_replace(
              hopper_controller_node_dropped_packets_total{reason=~"bad_tag|bad_seal|replay|no_room"}
                * on (job, instance) group_left (domain) hopper_controller_build_info
              or hopper_node_dropped_packets_total{reason=~"bad_tag|bad_seal|replay|no_room"}
                * on (job, instance) group_left (domain, node) hopper_node_info,
              "fate", "dropped", "", ""
            )
            or label_replace(
              hopper_controller_node_would_drop_packets_total{reason=~"bad_tag|bad_seal"}
                * on (job, instance) group_left (domain) hopper_controller_build_info
              or hopper_node_would_drop_packets_total{reason=~"bad_tag|bad_seal"}
                * on (job, instance) group_left (domain, node) hopper_node_info,
              "fate", "let through", "", ""
            )
          ) > 0

      # The second half counts a reason's first packets, unless the node itself is new to Prometheus.
      - record: node_reason:hopper_failed_packets:increase10m
        expr: |
          increase(node_reason:hopper_failed_packets:max[10m]) > 0
          or (node_reason:hopper_failed_packets:max unless node_reason:hopper_failed_packets:max offset 10m)
            and on (domain, node) node:hopper_passed_packets:max offset 10m

      - alert: HopperForgedPackets
        expr: node_reason:hopper_failed_packets:increase10m{reason=~"bad_tag|bad_seal"}
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.node }} has {{ $labels.fate }} packets with a {{ $labels.reason }}."
          description: "There is an attack, or something on the path changes packets. 'hopper status' lists the alarms."

      # Networks duplicate a frame now and then.
      - alert: HopperReplayedPackets
        expr: node_reason:hopper_failed_packets:increase10m{reason="replay"} > 100
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.node }} drops replayed packets."
          description: "There is an attack, a loop, or a cloned machine. Run 'hopperctl drops' there."

      - alert: HopperNodeOutOfRoom
        expr: node_reason:hopper_failed_packets:increase10m{reason="no_room"}
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.node }} drops permitted packets for want of room."
          description: "It is out of memory, or a sender keeps restarting. Run 'hopperctl drops' there."

      - alert: HopperNodeOpen
        expr: |
          max by (domain, node) (
            hopper_controller_node_open * on (job, instance) group_left (domain) hopper_controller_build_info
            or hopper_node_open * on (job, instance) group_left (domain, node) hopper_node_info
          ) == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "Frames can get past the checks of {{ $labels.node }}."
          description: "Run 'hopperctl doctor' there."

      - alert: HopperNodeBypassed
        expr: |
          max by (domain, node) (
            hopper_controller_node_bypassed * on (job, instance) group_left (domain) hopper_controller_build_info
            or hopper_node_bypassed * on (job, instance) group_left (domain, node) hopper_node_info
          ) == 1
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.node }} has a bypass, and lets everything through."
          description: "Find out who started it. 'hopperctl show' there says when it ends."

      - alert: HopperNodeProblem
        expr: |
          max by (domain, node) (
            hopper_controller_node_problem * on (job, instance) group_left (domain) hopper_controller_build_info
            or hopper_node_problem * on (job, instance) group_left (domain, node) hopper_node_info
          ) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.node }} has a problem."
          description: "'hopper status' prints it, and so does 'hopperctl doctor' there."

  - name: hopperd
    rules:
      - alert: HopperDaemonDown
        expr: up{job=~"hopperd.*"} == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "hopperd at {{ $labels.instance }} does not answer Prometheus."
          description: "Its keys stay in force, but it follows no rekey. Run 'systemctl status hopperd' there."

      - alert: HopperNodeWithoutKeys
        expr: hopper_node_keys_loaded == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "hopperd at {{ $labels.instance }} has no keys."
          description: "Enrol the node, or run 'hopperctl doctor' there."

      - alert: HopperNodeCutOff
        expr: hopper_node_controller_up == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "hopperd at {{ $labels.instance }} gets no answer from the controller."
          description: "It learns of no revocation. Run 'hopperctl doctor' there."

      - alert: HopperNodeMeddledWith
        expr: increase(hopper_node_repairs_total[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "Another program has changed HOPPER's set-up at {{ $labels.instance }}."
          description: "hopperd has put it back. Its log says what it was."
