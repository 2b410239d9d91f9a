//! How much of a rate one broker may use, given what the others say that they use. No I/O and no clock.
//!
//! Each takes what it would get in a fair division if it wanted all. That strands nothing, and overshoots for a round
//! when several become busy at once. So each also keeps an account of what all have used, and they pay an excess back.

use serde::{Deserialize, Serialize};

/// What is owed is paid back at the pace that would clear it in this long.
const REPAY_SECONDS: f64 = 1.0;
/// The account stays within these, in seconds of the limit.
const MAX_CREDIT_SECONDS: f64 = 0.25;
const MAX_DEBT_SECONDS: f64 = 5.0;
/// Repaying leaves at least this part of the limit.
const MIN_PART: f64 = 0.1;

/// One broker's use of one rate in its last round.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Demand {
    pub per_second: f64,
    pub wants_more: bool,
}

#[derive(Default)]
pub(super) struct Account {
    /// In seconds of the limit.
    balance: f64,
}

impl Account {
    /// What this broker may use a second, after a round of `seconds` in which it used `own` a second.
    pub fn share(&mut self, limit: f64, seconds: f64, own: f64, others: &[Demand]) -> f64 {
        let used = own + others.iter().map(|other| other.per_second).sum::<f64>();
        self.balance = (self.balance + (1.0 - used / limit) * seconds).clamp(-MAX_DEBT_SECONDS, MAX_CREDIT_SECONDS);
        let mut left = limit * (1.0 + self.balance / REPAY_SECONDS).max(MIN_PART);
        let mut content: Vec<_> = others.iter().filter(|it| !it.wants_more).map(|it| it.per_second).collect();
        content.sort_by(f64::total_cmp);
        let mut takers = others.len() as f64 + 1.0;
        for per_second in content {
            if per_second < left / takers {
                (left, takers) = (left - per_second, takers - 1.0);
            }
        }
        left / takers
    }
}

#[cfg(test)]
mod tests {
    use rand::rngs::StdRng;
    use rand::{Rng, SeedableRng};

    use super::*;

    const LIMIT: f64 = 1000.0;
    const ROUND_SECONDS: f64 = 0.25;

    /// What each broker uses a second over `rounds`, when `wish` says what it would. They hear each other a round late.
    fn used(brokers: usize, rounds: std::ops::Range<usize>, wish: impl Fn(usize, usize) -> f64) -> Vec<f64> {
        let mut accounts: Vec<_> = (0..brokers).map(|_| (Account::default(), LIMIT)).collect();
        let (mut heard, mut sums) = (vec![Demand::default(); brokers], vec![0.0; brokers]);
        for round in 0..rounds.end {
            let before = heard.clone();
            for (me, (account, share)) in accounts.iter_mut().enumerate() {
                let own = wish(me, round).min(*share);
                heard[me] = Demand { per_second: own, wants_more: own >= *share };
                sums[me] += if rounds.contains(&round) { own / rounds.len() as f64 } else { 0.0 };
                *share = account.share(LIMIT, ROUND_SECONDS, own, &[&before[..me], &before[me + 1..]].concat());
            }
        }
        sums
    }

    #[test]
    fn the_limit_is_used_up_and_a_modest_broker_gets_what_it_wants() {
        for seed in 0..200 {
            let mut random = StdRng::seed_from_u64(seed);
            let brokers = random.random_range(2..=6);
            let mut wishes: Vec<_> =
                (0..brokers).map(|_| [0.0, 50.0, 400.0, f64::INFINITY][random.random_range(0..4)]).collect();
            wishes[0] = f64::INFINITY;
            let used = used(brokers, 40..80, |me, _| wishes[me]);
            assert!((used.iter().sum::<f64>() / LIMIT - 1.0).abs() < 0.03, "{wishes:?} use {used:?}");
            assert!(wishes.iter().zip(&used).all(|(&wish, &used)| wish != 50.0 || used > 49.0), "{wishes:?}: {used:?}");
        }
    }

    #[test]
    fn starting_and_stopping_together_gains_nothing() {
        for period in 1..12 {
            let used = used(3, 0..400, |_, round| if round / period % 2 == 0 { f64::INFINITY } else { 0.0 });
            assert!(used.iter().sum::<f64>() < 1.05 * LIMIT, "{period}: {used:?}");
        }
    }

    #[test]
    fn the_whole_limit_follows_a_load_that_moves() {
        let used = used(3, 44..84, |me, round| if me == usize::from(round >= 40) { 1e9 } else { 0.0 });
        assert!((used.iter().sum::<f64>() / LIMIT - 1.0).abs() < 0.05 && used[1] > 0.9 * LIMIT, "{used:?}");
    }
}
