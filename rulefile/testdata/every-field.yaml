# Every field of the format. What this file means must never change.
rules:
  route:
    algorithm: fixed-window
    limit: 10/30s
    shadow: true
    on-failure: allow
  user:
    algorithm: sliding-window
    limit: 100/min
    on-failure: local
    plans:
      pro: 1000 per hour
      café: unlimited
  login:
    algorithm: sliding-log
    limit: 5/min
    lockout: 15 min
    on-failure: deny
  search:
    algorithm: token-bucket
    limit: 5/s
  site:
    algorithm: token-bucket
    limit: 2,000/s
    burst: 4000
    zone: Asia/Shanghai
    plans:
      partner: {limit: 100/s, burst: 300}
    schedule:
      - from: 2027-11-11 00:00
        until: 2027-11-11 02:00
        limit: 50k/s
        burst: 10000
      - from: 2027-11-26T05:00:00Z
        until: 2027-11-27T00:00:00-05:00
        limit: unlimited
      - from: "22:00"
        until: "06:00"
        zone: Europe/Berlin
        plans:
          partner: {limit: 500/s, burst: 500}
  export:
    algorithm: leaky-bucket
    limit: 2/s
    queue: 10
    plans:
      pro: {limit: 20/s, queue: 0}
    schedule:
      - {from: "09:00", until: "17:30:15", zone: UTC, limit: 1/s, queue: 5}
  daily:
    algorithm: quota
    limit: 10,000/day
    zone: America/New_York
  monthly:
    algorithm: quota
    limit: 1,000,000/month
    zone: UTC
  uploads:
    algorithm: in-flight
    limit: 3
  internal:
    limit: unlimited
