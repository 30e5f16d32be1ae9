//! A socket of ours that goes on with the server's end of a connection. It uses the kernel's repair mode, which is how
//! checkpointing tools bring a connection back: see `TCP_REPAIR` in linux/tcp.h.

use std::{io, net::TcpStream};

use mcpfault_proxy::MARK;
use nix::{
    setsockopt_impl, sockopt_impl,
    sys::socket::{setsockopt, sockopt::TcpRepair},
};
use socket2::{Domain, Socket, Type};

use super::segment::Segment;
use crate::sockets::SocketState;

sockopt_impl!(
    /// Chooses the direction that `QueueSeq` sets.
    RepairQueue, SetOnly, libc::IPPROTO_TCP, libc::TCP_REPAIR_QUEUE, u32
);
sockopt_impl!(
    /// The next sequence number.
    QueueSeq, SetOnly, libc::IPPROTO_TCP, libc::TCP_QUEUE_SEQ, u32
);
sockopt_impl!(
    /// An option that the handshake agreed on, and its value.
    RepairOption, SetOnly, libc::IPPROTO_TCP, libc::TCP_REPAIR_OPTIONS, [u32; 2]
);
sockopt_impl!(
    /// The fields of `tcp_repair_window`.
    RepairWindow, SetOnly, libc::IPPROTO_TCP, libc::TCP_REPAIR_WINDOW, [u32; 5]
);
sockopt_impl!(
    /// The clock for the timestamp option.
    Timestamp, SetOnly, libc::IPPROTO_TCP, libc::TCP_TIMESTAMP, u32
);

const REPAIR_ON: u32 = 1;
const REPAIR_OFF_WITH_NO_PROBE: u32 = u32::MAX;
const RECEIVE_QUEUE: u32 = 1;
const SEND_QUEUE: u32 = 2;

const OPTION_MSS: u32 = 2;
const OPTION_WINDOW_SCALE: u32 = 3;
const OPTION_SACK: u32 = 4;
const OPTION_TIMESTAMP: u32 = 8;
/// Bits of `tcp_info`'s options.
const HAS_SACK: u8 = 2;
const HAS_WINDOW_SCALE: u8 = 4;
/// The most that fits with no scaling. It grows from there.
const RECEIVE_WINDOW: u32 = u16::MAX as u32;

/// While it is in repair mode, dropping it sends the client nothing.
pub struct RepairSocket(Socket);

impl RepairSocket {
    /// Does all that can be done while the server still has its socket. `next` is the client's next segment.
    pub fn prepare(next: &Segment) -> io::Result<RepairSocket> {
        let socket = Socket::new(Domain::for_address(next.to), Type::STREAM.nonblocking(), None)?;
        socket.set_mark(MARK)?;
        setsockopt(&socket, TcpRepair, &REPAIR_ON)?;
        for (queue, seq) in [(RECEIVE_QUEUE, next.seq), (SEND_QUEUE, next.ack)] {
            setsockopt(&socket, RepairQueue, &queue)?;
            setsockopt(&socket, QueueSeq, &seq)?;
        }
        socket.bind(&next.to.into())?;
        Ok(RepairSocket(socket))
    }

    /// Once the server's socket is gone. `server` is the state that it had.
    pub fn take_over(self, next: &Segment, server: &SocketState) -> io::Result<TcpStream> {
        let RepairSocket(socket) = self;
        // No packet is sent: the socket is simply connected.
        socket.connect(&next.from.into())?;
        let tcp = &server.tcp;
        setsockopt(&socket, RepairOption, &[OPTION_MSS, tcp.snd_mss])?;
        if tcp.options & HAS_SACK != 0 {
            setsockopt(&socket, RepairOption, &[OPTION_SACK, 0])?;
        }
        let (their_scale, our_scale) = if tcp.options & HAS_WINDOW_SCALE != 0 {
            (u32::from(tcp.snd_wscale()), u32::from(tcp.rcv_wscale()))
        } else {
            (0, 0)
        };
        setsockopt(&socket, RepairOption, &[OPTION_WINDOW_SCALE, their_scale | our_scale << 16])?;
        if let Some(latest) = next.echoed_timestamp {
            setsockopt(&socket, RepairOption, &[OPTION_TIMESTAMP, 0])?;
            // The client drops a segment that looks older than the last. An odd value would ask for microseconds.
            setsockopt(&socket, Timestamp, &(latest.wrapping_add(2) & !1))?;
        }
        let send_window = u32::from(next.window) << their_scale;
        setsockopt(&socket, RepairWindow, &[next.seq, send_window, send_window, RECEIVE_WINDOW, next.seq])?;
        setsockopt(&socket, TcpRepair, &REPAIR_OFF_WITH_NO_PROBE)?;
        // Or a server that restarts could not listen on its port while this connection lasts.
        socket.set_reuse_address(true)?;
        Ok(socket.into())
    }
}
