#!/usr/bin/env bash
# Sends sent.jsonl with the tool $1 through a router, and captures it there as any.pcap and underlay.pcap.
# Run it in network, mount and process namespaces of its own, which are the router's.
#
#   client ---- router (DNAT, masquerade) ==== VXLAN ==== worker
#   192.0.2.10  192.0.2.1      10.244.0.1                 10.244.0.9
set -euo pipefail
tool=$1
mount -t tmpfs none /run

# A pair of interfaces, both called $1, between this namespace and a new one of that name.
attach() {
    ip netns add "$1"
    ip link add "$1" type veth peer name "$1" netns "$1"
    ip address add "$2/24" dev "$1"
    ip -n "$1" address add "$3/24" dev "$1"
    ip link set "$1" up
    ip -n "$1" link set "$1" up
}
attach client 192.0.2.1 192.0.2.10
attach worker 198.51.100.1 198.51.100.9

overlay() {
    local remote=$1 address=$2
    shift 2
    ip "$@" link add overlay mtu 1450 type vxlan id 42 dstport 4789 remote "$remote"
    ip "$@" address add "$address/24" dev overlay
    ip "$@" link set overlay up
}
overlay 198.51.100.9 10.244.0.1
overlay 198.51.100.1 10.244.0.9 -n worker

echo 1 >/proc/sys/net/ipv4/ip_forward
nft -f - <<'RULES'
table ip nat {
    chain before { type nat hook prerouting priority -100; ip daddr 192.0.2.1 tcp dport 6700 dnat to 10.244.0.9; }
    chain after { type nat hook postrouting priority 100; oifname "overlay" masquerade; }
}
RULES

until_there() {
    until grep -qas "$1" "$2"; do
        ((SECONDS < 60)) || { cat ./*.log >&2 && exit 1; }
        sleep 0.02
    done
}

capture() {
    tcpdump -i "$1" -B 65536 -U --immediate-mode -w - >"$2.pcap" 2>"$2.log" &
    until_there listening "$2.log"
}
capture any any
capture worker underlay

ip netns exec worker "$tool" listen 10.244.0.9:6700 --count "$(wc -l <sent.jsonl)" >/dev/null &
listener=$!
ip netns exec client "$tool" send 192.0.2.1:6700 sent.jsonl
wait "$listener"

# Once a later packet is in the files, so are all the earlier ones.
echo "the last packet" >/dev/udp/198.51.100.9/9
until_there "the last packet" any.pcap
until_there "the last packet" underlay.pcap
