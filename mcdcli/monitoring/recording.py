from mcdcli.monitoring.gauges import monitored as monitored
