//! Bounded room for connections that are waiting on their peers. When it is full, whoever has waited longest leaves.
//!
//! Refusing the newcomer instead would let a few idle peers shut everyone else out.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

const MAX_HANDSHAKES: usize = 1024;
/// Lets a crowd of real clients through, as after a failover.
const HANDSHAKE_GRACE: Duration = Duration::from_secs(1);

#[derive(Clone, Debug)]
pub struct Lobby(Arc<Room>);

#[derive(Debug)]
struct Room {
    capacity: usize,
    grace: Duration,
    seats: Mutex<Seats>,
}

#[derive(Debug, Default)]
struct Seats {
    /// In the order of arrival.
    taken: BTreeMap<u64, Guest>,
    arrivals: u64,
    weight: usize,
}

#[derive(Debug)]
struct Guest {
    weight: usize,
    since: Instant,
    evicted: CancellationToken,
}

/// Given up when it is dropped.
#[derive(Debug)]
pub struct Seat {
    room: Arc<Room>,
    number: u64,
    evicted: CancellationToken,
}

impl Lobby {
    pub fn new(capacity: usize) -> Self {
        Self::with_grace(capacity, Duration::ZERO)
    }

    /// For connections that have not said who they are yet.
    pub fn for_handshakes() -> Self {
        Self::with_grace(MAX_HANDSHAKES, HANDSHAKE_GRACE)
    }

    /// Nobody has to leave before `grace` has passed, so what arrives in that time may overfill it.
    pub fn with_grace(capacity: usize, grace: Duration) -> Self {
        Self(Arc::new(Room { capacity, grace, seats: Mutex::default() }))
    }

    /// A seat of weight 1.
    pub fn enter(&self) -> Seat {
        let (evicted, mut seats) = (CancellationToken::new(), self.0.seats.lock());
        seats.arrivals += 1;
        let number = seats.arrivals;
        seats.taken.insert(number, Guest { weight: 0, since: Instant::now(), evicted: evicted.clone() });
        drop(seats);
        let seat = Seat { room: self.0.clone(), number, evicted };
        seat.weigh(1);
        seat
    }
}

impl Seat {
    /// Changes how much of the capacity it takes.
    pub fn weigh(&self, weight: usize) {
        let (room, seats) = (&self.room, &mut *self.room.seats.lock());
        let Some(guest) = seats.taken.get_mut(&self.number) else { return };
        seats.weight = seats.weight + weight - std::mem::replace(&mut guest.weight, weight);
        while seats.weight > room.capacity
            && let Some(oldest) = seats.taken.first_entry().filter(|it| it.get().since.elapsed() >= room.grace)
        {
            let guest = oldest.remove();
            seats.weight -= guest.weight;
            guest.evicted.cancel();
        }
    }

    /// The outcome of `work`, unless the seat is needed first.
    pub async fn hold<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        self.evicted.run_until_cancelled(work).await
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        let mut seats = self.room.seats.lock();
        seats.weight -= seats.taken.remove(&self.number).map_or(0, |guest| guest.weight);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn staying(seats: &[&Seat]) -> Vec<bool> {
        seats.iter().map(|seat| !seat.evicted.is_cancelled()).collect()
    }

    #[tokio::test]
    async fn the_longest_waiting_makes_room_and_one_who_left_takes_none() {
        let lobby = Lobby::new(2);
        let (first, second) = (lobby.enter(), lobby.enter());
        drop(second);
        let third = lobby.enter();
        assert_eq!(staying(&[&first, &third]), [true, true]);
        let fourth = lobby.enter();
        assert_eq!(staying(&[&first, &third, &fourth]), [false, true, true]);
        assert_eq!(first.hold(std::future::pending::<()>()).await, None);
    }

    #[tokio::test(start_paused = true)]
    async fn a_burst_may_overfill_it_and_those_who_linger_then_leave() {
        let lobby = Lobby::with_grace(100, Duration::from_secs(1));
        let seats = [(); 3].map(|()| lobby.enter());
        seats.iter().for_each(|seat| seat.weigh(60));
        assert_eq!(staying(&seats.each_ref()), [true; 3]);
        tokio::time::sleep(Duration::from_secs(1)).await;
        seats[2].weigh(61);
        assert_eq!(staying(&seats.each_ref()), [false, false, true]);
    }
}
