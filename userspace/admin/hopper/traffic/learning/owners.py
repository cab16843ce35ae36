"""Says which host, network or group each address of the traffic is, and drafts those that the policy lacks."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence

from hopper.policy.brownfield.networks import INTERNET
from hopper.protocol import TCP, UDP, address_text, cut, is_group
from hopper.traffic.drafting.draft import Draft, Party, is_usable
from hopper.traffic.drafting.networks import Place, Plan, Wish, is_public
from hopper.traffic.learning.uses import Target, Traffic, Use
from hopper.util import prefixes
from hopper.util.prefixes import Addresses
from hopper.util.prose import names

_MOST_CLIENTS = 64
_POOL = "DHCP gave these out, and each gets the flows of all; write the server's whole range"
_LEASED = "it serves, and DHCP gave it this address; reserve the address for it"
_NO_MEMBER = "an unmanaged host cannot be a member, so put it behind a delegate"
_FREE_BITS = "tags show that this is a network, or a part of one"


class Owners:
    """`wishes` are the networks that the operator has named."""

    def __init__(self, traffic: Traffic, draft: Draft, plan: Plan, wishes: Sequence[Wish] = ()) -> None:
        self._traffic, self._draft, self._plan, self._wishes = traffic, draft, plan, wishes
        self._named = Addresses(span for wish in wishes for span in wish.block)
        self._claims = defaultdict[bytes, set[bytes]](set)
        for mac, address in traffic.claims:
            self._claims[mac].add(address)
        # A NAT's address by the one behind it and a peer, or no peer for all of them.
        self._hidden: dict[tuple[bytes, bytes], bytes] = {}
        self._faces: set[tuple[bytes, bytes]] = set()
        self._read_translations()

    def is_group(self, address: bytes) -> bool:
        if party := self._draft.owners.get(address):
            return party.members is not None
        return is_group(address) or address in self._traffic.broadcasts

    def shown(self, address: bytes) -> str:
        if (host := self._draft.owners.get(address)) and not host.new:
            return host.name
        network = self._plan.at(address)
        return f"{network.name} ({address_text(address)})" if network and not network.new else address_text(address)

    def _is_listed(self, address: bytes) -> bool:
        return address in self._draft.owners

    def _is_in_network(self, address: bytes) -> bool:
        return not self._is_listed(address) and bool(self._plan.at(address) or self._named.meets(address))

    def _is_foreign(self, address: bytes) -> bool:
        return self._is_in_network(address) or (is_public(address) and not self._is_listed(address))

    def _read_translations(self) -> None:
        """Flows have the addresses that are used where the tags are."""
        for hidden, face, peer in self._traffic.translations:
            host = self._draft.owners.get(face)
            is_gateway = bool(host and self._draft.is_delegate(host.name))
            is_known = self._is_listed(hidden) or self._is_in_network(hidden)
            if self._is_foreign(peer) and (is_gateway or self._is_foreign(face) or (is_known and not host)):
                self._faces.add((face, peer))
            elif host and not is_gateway and not self._is_listed(hidden):
                # A container, of which nothing is seen outside its host.
                self._hidden[hidden, b""] = face
            elif not is_known:
                self._hidden[hidden, peer] = face

    def translation(self, target: Target, use: Use) -> str | None:
        """Why the use needs no flow, if it is only the other side of a NAT."""
        for one, other in (target[:2], target[1::-1]):
            if face := self._hidden.get((one, other)) or self._hidden.get((one, b"")):
                return f"{address_text(one)} is behind the NAT of {self.shown(face)}, which gets the flow"
            # A gateway may use the same service for itself.
            if (one, other) in self._faces and (use.translated >= use.conversations or not self._is_listed(one)):
                return "the outer side of a NAT; the flow has the inner address"
        return None

    def settle(self, kept: Collection[Target]) -> None:
        """Decides which of their addresses are in networks."""
        seen = {address for target in kept for address in target[:2]} | {one for _, one in self._traffic.members}
        new = {at for at in seen if len(at) != 6 and not self._is_listed(at) and not self._is_in_network(at)}
        new = {at for at in new if is_usable(at) and not self.is_group(at)}
        guesses = [*self._guesses(kept, new)] if self._draft.parameters.sealed else []
        for address in sorted(new.difference(*(inside for inside, _ in guesses))):
            self._host(address).review += [_LEASED] * (address in self._traffic.leases)
        for address in filter(self.is_group, sorted(seen)):
            self._draft.party(address, group=True)
        wishes = [wish._replace(place=self._place(inside)) for inside, wish in guesses if inside]
        for wish in self._wishes:
            wishes.append(wish._replace(place=self._place([*filter(wish.block.meets, self._traffic.places)])))
        self._plan.divide(wishes)

    def _guesses(self, kept: Collection[Target], new: set[bytes]) -> Iterator[tuple[set[bytes], Wish]]:
        """Each network that the traffic suggests, with the addresses that were seen in it."""
        tagged = defaultdict[bytes, set[bytes]](set)
        for address in new:
            if free_bits := self._traffic.free_bits.get(address):
                tagged[prefixes.join(cut(address, free_bits), free_bits)].add(address)
        blocks = Addresses.of(tagged)
        for prefix in sorted(tagged):
            block = Addresses.of([prefix])
            yield set(filter(block.meets, new)), Wish(block, "", [_FREE_BITS], guessed=True)
        new = {address for address in new if not blocks.meets(address)}

        servers = {target.server for target in kept if target.protocol in (TCP, UDP) and target.port > 0}
        pools = defaultdict[bytes, set[bytes]](set)
        for address in self._traffic.leases - servers:
            if not self._is_listed(address) and not self._is_in_network(address):
                pools[address[:3]].add(address)
        for _, leased in sorted(pools.items()):
            block = Addresses([(prefixes.span(min(leased))[0], prefixes.span(max(leased))[1])])
            yield leased & new, Wish(block, "dhcp-pool", [_POOL], guessed=True)
        yield from self._internet(kept, new - self._traffic.leases)

    def _internet(self, kept: Collection[Target], new: set[bytes]) -> Iterator[tuple[set[bytes], Wish]]:
        """Public addresses that talk with private ones, and that no ARP shows to be neighbours."""
        near = {address for _, address in self._traffic.claims}
        excepted = Addresses(span for one in self._draft.networks for block in one.blocks for span in block)
        public = {at for at in new - near if is_public(at) and not excepted.meets(at)}

        def is_private(address: bytes) -> bool:
            return not is_public(address) and not self.is_group(address) and not address.startswith(b"\xfe\x80")

        clients = {one.client for one in kept if one.client in public and is_private(one.server)}
        servers = {one.server for one in kept if one.server in public and is_private(one.client)}
        if len(clients) <= _MOST_CLIENTS:
            # Whoever may connect to the plant is not widened to the whole world.
            doubt = "public addresses that connect to the plant; only those that were seen are listed"
            yield clients, Wish(Addresses.of(clients), "remote-clients", [doubt], guessed=True)
            servers -= clients
        else:
            servers |= clients
        doubt = f"every public address, where {names([*map(address_text, servers)], 4)} was seen; narrow it if you can"
        yield servers, Wish(INTERNET, "internet", [doubt], guessed=True)

    def _place(self, addresses: Collection[bytes]) -> Place:
        """Where nodes have seen them come in. A redundant pair of delegates both do."""
        found = {place for address in addresses for place in self._traffic.places.get(address, ())}
        ports = {port for _, port in found}
        return Place(sorted({delegate for delegate, _ in found}), ports.pop() if len(ports) == 1 else "")

    def _host(self, address: bytes) -> Party:
        host = self._draft.party(address, group=self.is_group(address))
        if host.new and not host.via and address in self._traffic.places:
            host.via, host.port = self._place([address])
        return host

    def party(self, address: bytes) -> Party:
        """It lacks the address, if the policy does not give that to the host which has it."""
        if len(address) == 6 and is_usable(address) and not self._is_listed(address):
            return self._of_mac(address)
        return self._plan.at(address) or self._host(address)

    def _of_mac(self, mac: bytes) -> Party:
        """One that answers for several addresses may be a proxy, and is taken for none of them."""
        claimed = [at for at in self._claims.get(mac, ()) if is_usable(at) and not self.is_group(at)]
        claimed = [address for address in claimed if not self._floats(address)]
        if len(claimed) != 1:
            return self._host(mac)
        if network := self._plan.at(address := claimed[0]):
            device = self._host(mac)
            device.via, device.port = network.via, network.port
            return device
        if others := self._other_macs(address, mac):
            device = self._host(mac)
            device.review.append(
                f"{address_text(mac)} claims {address_text(address)}, which also sends from {others}; "
                "a host has one mac, so this stands apart"
            )
            return device
        host = self._host(address)
        if host.new and 6 in map(len, host.addresses):
            return self._host(mac)
        if host.new:
            host.addresses.append(mac)
            self._draft.owners[mac] = host
        return host

    def _floats(self, address: bytes) -> bool:
        base = self._draft.base
        return bool(base and address in base.owners and base.hosts[base.owners[address]].shared_by)

    def _other_macs(self, address: bytes, mac: bytes) -> str:
        """A router sends for many, or has an address of its own."""
        sent_for = self._traffic.sent_for
        others = {one for one, own in sent_for.items() if address in own and len(own) < 3 and one not in self._claims}
        others |= {one for one, own in self._claims.items() if own == {address}}
        return names([*map(address_text, others - {mac})])

    def warn_of_misplaced(self) -> None:
        """What the policy says of a host, and the traffic contradicts."""
        base, draft = self._draft.base, self._draft
        for host in base.hosts.values() if base else ():
            own = [address for address in host.addresses if len(address) != 6]
            if host.mac and (others := ", ".join(filter(None, (self._other_macs(at, host.mac) for at in own)))):
                draft.warnings.append(
                    f"warning: {host.name} has the mac {address_text(host.mac)}, and sends from {others}"
                )
            via, port = self._place(host.addresses)
            if host.is_node and via and host.name not in via:
                advice = f"if it runs no HOPPER, give it 'via: {via[0]}'" + f" and 'port: {port}'" * bool(port)
                draft.warnings.append(f"warning: {host.name} was seen behind {', '.join(via)}; {advice}")

    def find_members(self, kept: Collection[Target]) -> None:
        """Listeners are silent, so a group has those that joined or answered, and its senders if it has several."""
        senders, heard = defaultdict[bytes, set[bytes]](set), defaultdict[bytes, set[bytes]](set)
        for target in kept:
            if self.is_group(target.server):
                senders[target.server].add(target.client)
        for address, member in self._traffic.members:
            if address in senders and is_usable(member) and not self.is_group(member):
                heard[address].add(member)
        for address, sending in sorted(senders.items()):
            group, members = self.party(address), heard[address]
            if group.new:
                is_heard = any(not self.party(member).unmanaged for member in members)
                found = "those that joined or answered" if is_heard else "only its senders"
                group.review.append(f"listeners are silent, so the members are {found}; add the others")
                members = members | sending if len(sending) > 1 or not is_heard else members
                self._draft.enlist(group, (self.party(at) for at in sorted(members) if not self.lacks(at)))
                continue
            absent = set(map(self.party, members)).difference(group.members or ())
            for is_unmanaged, advice in enumerate(("add to its members if that is right", _NO_MEMBER)):
                if listed := [one.name for one in absent if one.unmanaged == is_unmanaged]:
                    self._draft.leave_out("", names(listed), f"seen in {group.name}; {advice}")

    def lacks(self, address: bytes) -> bool:
        return not (party := self.party(address)).cover and address not in party.addresses
