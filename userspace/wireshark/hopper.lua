-- SPDX-License-Identifier: MIT OR GPL-2.0-only
-- Shows the HOPPER header, and hands what follows to the dissector that the untagged packet would have had.
-- It has no keys, and checks no tag. An encrypted payload stays as it is.

local DEFAULT_IP_PROTOCOL, DEFAULT_ETHER_TYPE = 253, 0x88b5
local HEADER_SIZE, PIECE_SIZE, VERSION = 16, 8, 1
local FRAGMENT, FIRST_CONTROL_EPOCH = 44, 128
local PATIENCE = 30
local SEAL_SIZE, MACS_AT, SHORTEST_SEALED_TAG = 16, 18, 28
local GUESS, SEALED, UNSEALED = 0, 1, 2
local PROTOCOLS = { [0] = "Ethernet mode", [1] = "ICMP", [6] = "TCP", [17] = "UDP", [44] = "Piece", [58] = "ICMPv6" }

local hopper = Proto("hopper", "HOPPER")
local field = {
	version = ProtoField.uint8("hopper.version", "Version", base.DEC, nil, 0xf0),
	encrypted = ProtoField.bool("hopper.flags.encrypted", "Encrypted", 8, nil, 0x04),
	any_port = ProtoField.bool("hopper.flags.any_port", "Any port", 8, nil, 0x02),
	reply = ProtoField.bool("hopper.flags.reply", "Reply", 8, nil, 0x01),
	epoch = ProtoField.uint8("hopper.epoch", "Epoch, modulo 128", base.DEC, nil, 0x7f),
	control = ProtoField.bool("hopper.control", "Control epoch", 8, nil, 0x80),
	protocol = ProtoField.uint8("hopper.protocol", "Next protocol", base.DEC, PROTOCOLS),
	tag_length = ProtoField.uint8("hopper.tag_length", "Tag length"),
	port = ProtoField.uint16("hopper.port", "Port"),
	instance = ProtoField.uint16("hopper.instance", "Instance"),
	sequence = ProtoField.uint64("hopper.sequence", "Sequence number"),
	tag = ProtoField.bytes("hopper.tag", "Tag"),
	seal = ProtoField.bytes("hopper.seal", "Seal"),
	receiver_free_bits = ProtoField.uint8("hopper.free_bits.receiver", "Receiver's free bits"),
	sender_free_bits = ProtoField.uint8("hopper.free_bits.sender", "Sender's free bits"),
	macs = ProtoField.bytes("hopper.macs", "MACs and padding"),
	ciphertext = ProtoField.bytes("hopper.ciphertext", "Ciphertext"),
	length = ProtoField.uint16("hopper.length", "Length of the content"),
	piece_protocol = ProtoField.uint8("hopper.piece.protocol", "Protocol", base.DEC, PROTOCOLS),
	piece_offset = ProtoField.uint16("hopper.piece.offset", "Offset"),
	piece_more = ProtoField.bool("hopper.piece.more", "More follow", 16, nil, 0x0001),
	piece_id = ProtoField.uint32("hopper.piece.id", "Identification", base.HEX),
}
local malformed = ProtoExpert.new("hopper.malformed", "Malformed", expert.group.MALFORMED, expert.severity.ERROR)
hopper.fields, hopper.experts = field, { malformed }
hopper.prefs.tags = Pref.enum("Tags", GUESS, "Whether tags start with the seal of siphash-chacha20", {
	{ 1, "guess", GUESS }, { 2, "sealed", SEALED }, { 3, "unsealed", UNSEALED },
}, false)
hopper.prefs.ip_protocol = Pref.uint("IP protocol", DEFAULT_IP_PROTOCOL, "The nodes' HOPPER_IP_PROTOCOL")
hopper.prefs.ethertype = Pref.string("EtherType", string.format("0x%04x", DEFAULT_ETHER_TYPE),
	"The nodes' HOPPER_ETHERTYPE")

local by_protocol, by_ether_type = DissectorTable.get("ip.proto"), DissectorTable.get("ethertype")
local data, llc = Dissector.get("data"), Dissector.get("llc")

-- Datagrams that lack pieces, by addresses and identification; and whole ones, by the frame that completed them.
local waiting, joined = {}, {}

function hopper.init()
	waiting, joined = {}, {}
end

local function rest_of(buffer, at, most)
	return buffer(at, math.min(buffer:len() - at, most or buffer:len())):tvb()
end

-- Wireshark has already marked an inner packet as malformed when that raises an error here.
local function hand_on(dissectors, number, buffer, pinfo, root)
	pcall(dissectors.try, dissectors, number, buffer, pinfo, root)
end

local function join(key, now, offset, bytes, more)
	-- Identifications come round again, so what has waited as long as a receiver would is forgotten.
	local pieces = waiting[key] and now - waiting[key].since < PATIENCE and waiting[key] or { since = now }
	local whole = ByteArray.new()

	waiting[key], pieces[offset] = pieces, bytes
	pieces.size = not more and offset + bytes:len() or pieces.size
	while pieces.size and whole:len() < pieces.size and pieces[whole:len()] do
		whole:append(pieces[whole:len()])
	end
	if whole:len() == pieces.size then
		waiting[key] = nil
		return whole
	end
end

-- No packet names its suite. In the others, the place of the free bits has MACs, which seldom fit the addresses.
local function is_sealed(tag, encrypted, most_free)
	if tag:len() < SHORTEST_SEALED_TAG or hopper.prefs.tags == UNSEALED then
		return false
	end
	return hopper.prefs.tags == SEALED or encrypted
		or math.max(tag(SEAL_SIZE, 1):uint(), tag(SEAL_SIZE + 1, 1):uint()) <= most_free
end

local function most_free_bits(protocol, pinfo)
	if protocol == 0 then
		return 0
	end
	return tostring(pinfo.net_src):find(":") and 127 or 31
end

local function dissect_tag(tag, encrypted, most_free, tree)
	tree = tree:add(field.tag, tag)
	if is_sealed(tag, encrypted, most_free) then
		tree:add(field.seal, tag(0, SEAL_SIZE))
		tree:add(field.receiver_free_bits, tag(SEAL_SIZE, 1))
		tree:add(field.sender_free_bits, tag(SEAL_SIZE + 1, 1))
		tree:add(field.macs, tag(MACS_AT))
	else
		tree:add(field.macs, tag)
	end
end

local function show_ciphertext(buffer, protocol, port, pinfo, tree)
	local form = protocol == 0 and "Encrypted, %s, EtherType 0x%04x" or "Encrypted, %s, port %d"

	pinfo.cols.info = string.format(form, PROTOCOLS[protocol] or "protocol " .. protocol, port)
	if buffer:len() > 0 then
		tree:add(field.ciphertext, buffer())
	end
end

-- Returns the protocol and the content of an encrypted piece, which is joined to no other.
local function dissect_piece(buffer, encrypted, pinfo, root, tree)
	local protocol, position, id = buffer(0, 1):uint(), buffer(2, 2):uint(), buffer(4, 4):uint()
	local offset, content = position - position % 8, rest_of(buffer, PIECE_SIZE)

	tree = tree:add(buffer(0, PIECE_SIZE), "Piece")
	tree:add(field.piece_protocol, buffer(0, 1))
	tree:add(field.piece_offset, buffer(2, 2), offset)
	tree:add(field.piece_more, buffer(2, 2))
	tree:add(field.piece_id, buffer(4, 4))
	if encrypted then
		return protocol, content
	end
	if not pinfo.visited and not pinfo.in_error_pkt then
		local key = table.concat({ tostring(pinfo.src), tostring(pinfo.dst), protocol, id }, " ")

		joined[pinfo.number] = join(key, pinfo.rel_ts, offset, content:bytes(), position % 2 == 1)
	end
	if joined[pinfo.number] then
		return hand_on(by_protocol, protocol, joined[pinfo.number]:tvb("Joined pieces"), pinfo, root)
	end
	pinfo.cols.info = string.format("Piece at %d of datagram 0x%x", offset, id)
	data:call(content, pinfo, root)
end

function hopper.dissector(buffer, pinfo, root)
	-- Both numbers are set aside for experiments, so other protocols may use them too.
	if buffer:len() < HEADER_SIZE or buffer(0, 1):bitfield(0, 4) ~= VERSION then
		return 0
	end
	local epoch, protocol, tag_length = buffer(1, 1):uint(), buffer(2, 1):uint(), buffer(3, 1):uint()
	local port, start = buffer(4, 2):uint(), HEADER_SIZE + tag_length
	local tree = root:add(hopper, buffer(0, math.min(start, buffer:len())))
	local kind = epoch >= FIRST_CONTROL_EPOCH and "control epoch" or "epoch"

	pinfo.cols.protocol = "HOPPER"
	tree:append_text(string.format(", %s %d, port %d", kind, epoch % FIRST_CONTROL_EPOCH, port))
	for _, part in ipairs({
		{ field.version, 0, 1 }, { field.encrypted, 0, 1 }, { field.any_port, 0, 1 }, { field.reply, 0, 1 },
		{ field.control, 1, 1 }, { field.epoch, 1, 1 }, { field.protocol, 2, 1 }, { field.tag_length, 3, 1 },
		{ field.port, 4, 2 }, { field.instance, 6, 2 }, { field.sequence, 8, 8 },
	}) do
		tree:add(part[1], buffer(part[2], part[3]))
	end
	-- Whatever the kind, the payload has at least one byte behind its own header.
	local needed = start + 1 + (protocol == FRAGMENT and PIECE_SIZE or protocol == 0 and 2 or 0)

	if buffer:len() < needed then
		if buffer:reported_len() < needed - 1 and not pinfo.in_error_pkt then
			tree:add_proto_expert_info(malformed, "It ends before its payload")
		end
		return buffer:len()
	end
	local encrypted, content = buffer(0, 1):bitfield(5, 1) == 1, rest_of(buffer, start)

	dissect_tag(buffer(HEADER_SIZE, tag_length), encrypted, most_free_bits(protocol, pinfo), tree)
	if protocol == 0 then
		tree:add(field.length, buffer(start, 2))
		content = rest_of(buffer, start + 2, buffer(start, 2):uint())
	end
	if protocol == FRAGMENT then
		protocol, content = dissect_piece(content, encrypted, pinfo, root, tree)
	end
	if encrypted then
		show_ciphertext(content, protocol, port, pinfo, tree)
	elseif protocol == 0 and port == 0 then
		pcall(llc.call, llc, content, pinfo, root)
	elseif protocol == 0 then
		hand_on(by_ether_type, port, content, pinfo, root)
	elseif protocol then
		hand_on(by_protocol, protocol, content, pinfo, root)
	end
	return buffer:len()
end

local ip_protocol, ether_type = DEFAULT_IP_PROTOCOL, DEFAULT_ETHER_TYPE
by_protocol:add(ip_protocol, hopper)
by_ether_type:add(ether_type, hopper)

function hopper.prefs_changed()
	local protocol, kind = hopper.prefs.ip_protocol, tonumber(hopper.prefs.ethertype)
	if protocol < 148 or protocol > 254 or not kind or kind < 0x0600 or kind > 0xfffe then
		return report_failure("HOPPER needs a protocol from 148 to 254, and an EtherType from 0x0600 to 0xfffe")
	end
	by_protocol:remove(ip_protocol, hopper)
	by_ether_type:remove(ether_type, hopper)
	ip_protocol, ether_type = protocol, kind
	by_protocol:add(ip_protocol, hopper)
	by_ether_type:add(ether_type, hopper)
end
