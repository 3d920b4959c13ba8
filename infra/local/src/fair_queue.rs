//! The delivery order of one queue's messages. Senders are served round-robin, so a burst from one sender delays only
//! its own messages.

use std::collections::{BTreeSet, HashMap, VecDeque};

use beckon_domain::Time;
use beckon_domain::uptime::CLOCK_TOLERANCE;

/// No message is added to a batch that has reached this size.
const MAX_BATCH_BYTES: u32 = 4 * 1024 * 1024;

#[derive(Clone, Copy, Debug)]
pub struct Message {
    pub id: i64,
    pub size: u32,
    pub receive_count: u32,
}

#[derive(Default)]
pub struct FairQueue {
    /// Each sender's visible messages, oldest first. No list is empty.
    ready: HashMap<String, VecDeque<Message>>,
    /// The keys of `ready` in round-robin order.
    sender_order: VecDeque<String>,
    /// Delayed and in-flight messages, with the time at which each becomes visible.
    hidden: HashMap<i64, (Time, Message)>,
    hidden_by_time: BTreeSet<(Time, i64)>,
    last_taken_at: Time,
}

impl FairQueue {
    pub fn push(&mut self, sender: String, message: Message) {
        if !self.ready.contains_key(&sender) {
            self.sender_order.push_back(sender.clone());
        }
        self.ready.entry(sender).or_default().push_back(message);
    }

    pub fn hide(&mut self, message: Message, until: Time) {
        self.hidden_by_time.insert((until, message.id));
        self.hidden.insert(message.id, (until, message));
    }

    /// Removes the hidden message `id`.
    pub fn remove_hidden(&mut self, id: i64) -> Option<Message> {
        let (until, message) = self.hidden.remove(&id)?;
        self.hidden_by_time.remove(&(until, id));
        Some(message)
    }

    pub fn get_next_visible_time(&self) -> Option<Time> {
        self.hidden_by_time.first().map(|(until, _)| *until)
    }

    pub fn len(&self) -> usize {
        self.hidden.len() + self.ready.values().map(VecDeque::len).sum::<usize>()
    }

    /// Takes up to `max_count` messages, increments their receive counts and hides them until `until`. Hidden messages
    /// that are due come first.
    pub fn take_batch(&mut self, max_count: usize, now: Time, until: Time) -> Vec<Message> {
        self.adjust_for_backward_clock_step(now);
        let mut batch = Vec::new();
        let mut bytes = 0;
        while batch.len() < max_count
            && bytes < MAX_BATCH_BYTES
            && let Some(mut message) = self.pop_due(now).or_else(|| self.pop_ready())
        {
            message.receive_count += 1;
            bytes += message.size;
            self.hide(message, until);
            batch.push(message);
        }
        batch
    }

    /// Keeps the remaining delay of each hidden message as it was if the clock has stepped back.
    fn adjust_for_backward_clock_step(&mut self, now: Time) {
        let step = std::mem::replace(&mut self.last_taken_at, now).since(now);
        if step > CLOCK_TOLERANCE {
            self.hidden_by_time.clear();
            for (until, message) in std::mem::take(&mut self.hidden).into_values() {
                self.hide(message, now.max(until - step));
            }
        }
    }

    fn pop_due(&mut self, now: Time) -> Option<Message> {
        let &(_, id) = self.hidden_by_time.first().filter(|(until, _)| *until <= now)?;
        self.remove_hidden(id)
    }

    fn pop_ready(&mut self) -> Option<Message> {
        let sender = self.sender_order.pop_front()?;
        let messages = self.ready.get_mut(&sender)?;
        let message = messages.pop_front();
        if messages.is_empty() {
            self.ready.remove(&sender);
        } else {
            self.sender_order.push_back(sender);
        }
        message
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    const TIMEOUT: Duration = Duration::from_secs(60);

    fn take_ids(queue: &mut FairQueue, max_count: usize, now: Time) -> Vec<i64> {
        queue.take_batch(max_count, now, now + TIMEOUT).iter().map(|message| message.id).collect()
    }

    #[test]
    fn senders_alternate_and_timed_out_messages_come_first() {
        let mut queue = FairQueue::default();
        for (sender, id) in [("busy", 1), ("busy", 2), ("busy", 3), ("quiet", 4)] {
            queue.push(sender.to_owned(), Message { id, size: 10, receive_count: 0 });
        }
        let start = Time::from_millis(1_800_000_000_000);
        assert_eq!(take_ids(&mut queue, 2, start), [1, 4]);
        queue.remove_hidden(1);
        assert_eq!(take_ids(&mut queue, 10, start + TIMEOUT), [4, 2, 3]);
    }
}
