# What is particular to the wire cloud: OpenStack 2025.1 in a container of Debian 13, with OVN, Open vSwitch and HAProxy.
# Sourced by ../../openstack, which calls these functions; ../zed.sh has the same ones.
# shellcheck shell=bash

ROOT=$(readlink -m "${LAB_WIRE_ROOT:-/opt/lab/wire}")
NORTH=unix:/run/ovn/ovnnb_db.sock
SOUTH=unix:/run/ovn/ovnsb_db.sock
PACKAGES+=(ethtool nftables procps socat iputils-ping tcpdump openvswitch-switch ovn-central ovn-host
	haproxy keepalived ipvsadm python3-gunicorn python3-ovn-octavia-provider)
# shellcheck disable=SC2034 # ../../openstack reads it
OPTIONAL="swift barbican"
LAB_EXTRAS=${LAB_EXTRAS:-$OPTIONAL}

# ---- the root ----

installed() { [[ $(cat "$ROOT/.packages" 2>/dev/null) == "${PACKAGES[*]}" ]]; }

make_root() {
	local new=$ROOT.new
	mkdir -p "$(dirname "$ROOT")"
	rm -rf --one-file-system "$new"
	mmdebstrap --quiet --variant=apt --dpkgopt=force-unsafe-io \
		--dpkgopt='path-exclude=/usr/share/'{doc,man,locale,info}'/*' trixie "$new"
	printf '#!/bin/sh\nexit 101\n' >"$new/usr/sbin/policy-rc.d" # no package starts its service
	chmod +x "$new/usr/sbin/policy-rc.d"
	# Python compiles what the lab imports, which is a fraction of what is installed.
	chroot "$new" dpkg-divert --quiet --no-rename --add /usr/bin/py3compile
	ln -s true "$new/usr/bin/py3compile"
	mv "$new" "$ROOT"
}

install_cloud() {
	local install=(apt-get -qq -y --no-install-recommends install "${PACKAGES[@]}")
	install_on_machine mmdebstrap iproute2 nftables # kube-proxy runs the machine's nft in the guests
	[[ -d $ROOT ]] || make_root
	chroot "$ROOT" apt-get -qq update
	chroot "$ROOT" "${install[@]}" --download-only
	unshare --net --pid --fork --mount-proc="$ROOT/proc" chroot "$ROOT" "${install[@]}" --no-download
	chroot "$ROOT" apt-get clean
	echo "${PACKAGES[*]}" >"$ROOT/.packages"
}

# ---- the container ----
# Every process of this cloud lives in one pid namespace, and so ends with its first process.

# container_pid: prints the pid of that first process, and fails if it has ended.
container_pid() {
	local pid born
	[[ -f $RUN/container ]] && read -r pid born <"$RUN/container" || return 1
	[[ -n $born && $(birth "$pid") == "$born" ]] && echo "$pid"
}

# enter: sets INSIDE, the prefix of every process of the lab, and GUESTS, the folder of the guests' network namespaces.
# shellcheck disable=SC2034 # ../../openstack reads them
enter() {
	local pid
	pid=$(container_pid) || pid=down
	INSIDE=(nsenter --target "$pid" --mount --pid --net --uts --ipc "${CLEAN[@]}" PYTHONDONTWRITEBYTECODE=)
	GUESTS=/proc/$pid/root/run/netns
}

# remove_links: deletes this cloud's links. The network namespace stays, since a Kubernetes lab may share it.
remove_links() {
	ip -n "$NS" -o link show | awk -F'[:@ ]+' '$2 ~ /^(tap|br-|ovs-|uplink)/ {print "link delete", $2}' |
		ip -n "$NS" -force -batch - 2>/dev/null || true
}

start_container() {
	local parent pid
	! container_pid >/dev/null || return 0
	# A container that was killed leaves Octavia's link behind.
	# That would not be plugged into the new switch, so Octavia could reach no amphora.
	remove_links
	setsid nsenter --net="/run/netns/$NS" unshare --pid --fork --mount --uts --ipc \
		"$SUPPORT/wire/init" "$ROOT" "$S" </dev/null >"$LOG/container.log" 2>&1 9>&- &
	parent=$!
	disown
	until pid=$(pgrep -P "$parent") && [[ -f /proc/$pid/root/run/booted ]]; do
		[[ -d /proc/$parent ]] || die "the container did not start: $(cat "$LOG/container.log")"
		sleep 0.1
	done
	echo "$pid $(birth "$pid")" >"$RUN/container"
	enter
}

stop_container() {
	local pid
	pid=$(container_pid) || return 0
	kill -KILL "$pid"
	while container_pid >/dev/null; do sleep 0.1; done
	remove_links
}

# ---- the data plane ----

# ovsdb NAME FILE SCHEMA SOCKET
ovsdb() {
	inside test -f "$2" || inside ovsdb-tool create "$2" "$3"
	start "$1" ovsdb-server "$2" --remote="p$4" --unixctl="/run/$1.ctl"
	await "$1" inside ovsdb-client list-dbs "$4"
}

# One chassis, which is the gateway too. The switch's own database starts empty each time, as its ports do.
start_data_plane() {
	ovsdb ovs-db /run/openvswitch/conf.db /usr/share/openvswitch/vswitch.ovsschema unix:/run/openvswitch/db.sock
	ovsdb ovn-north-db "$DATA/north.db" /usr/share/ovn/ovn-nb.ovsschema $NORTH
	ovsdb ovn-south-db "$DATA/south.db" /usr/share/ovn/ovn-sb.ovsschema $SOUTH
	inside ovs-vsctl --no-wait init -- set Open_vSwitch . other_config:n-{handler,revalidator}-threads=1 \
		external_ids:{system-id=lab,hostname=lab,ovn-remote=$SOUTH,ovn-encap-type=geneve,ovn-encap-ip=127.0.0.1} \
		external_ids:{ovn-bridge-datapath-type=netdev,ovn-bridge-mappings=public:br-ex,ovn-cms-options=enable-chassis-as-gw} \
		-- --may-exist add-br br-int -- set Bridge br-int datapath_type=netdev fail_mode=secure \
		-- --may-exist add-br br-ex -- set Bridge br-ex datapath_type=netdev
	# It carries every packet, and would drop some while it waits for the processor.
	start ovs-vswitchd nice -n -10 ovs-vswitchd --pidfile --disable-system
	await ovs-vswitchd inside ovs-ofctl show br-ex
	start ovn-northd ovn-northd --pidfile --ovnnb-db=$NORTH --ovnsb-db=$SOUTH
	start ovn-controller ovn-controller --pidfile
	await ovn-controller inside ovn-sbctl get Chassis lab hostname
	inside python3 -m wire.seed outside
}

# ---- OpenStack ----

configure_cloud() {
	# shellcheck source=configure.sh
	source "$SUPPORT/wire/configure.sh"
}

start_neutron() { wsgi neutron neutron.cmd.server:main_api_uwsgi --config-file "$ETC/neutron.conf"; }

# Octavia's worker and health manager need a place on the amphorae's network, so Neutron and Glance come first.
start_octavia() {
	await neutron-api answers neutron
	await glance-api answers glance
	inside python3 -m wire.seed amphorae
	wsgi octavia octavia.api.app:setup_app --config-file "$ETC/octavia.conf"
	daemon octavia-driver-agent octavia.cmd.driver_agent
	daemon octavia-worker octavia.cmd.octavia_worker --config-file "$ETC/amphorae.conf"
	daemon octavia-health-manager octavia.cmd.health_manager --config-file "$ETC/amphorae.conf"
}
