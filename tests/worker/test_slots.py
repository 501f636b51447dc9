from tablecron_worker.fetch.slots import Slots


def hold(slots, account, stage, count):
    for _ in range(count):
        slots.move(account, "main", None, stage)


def test_messages_not_yet_due_may_fill_the_slots_and_a_quarter_more():
    slots = Slots(32)
    hold(slots, "home", "early", 39)
    assert slots.room("home") == 1
    hold(slots, "home", "early", 1)
    assert slots.room("home") == 0


def test_one_accounts_messages_that_are_not_yet_due_do_not_shut_out_anothers():
    slots = Slots(32)
    hold(slots, "home", "early", 40)
    assert slots.room("east") == 8
    hold(slots, "east", "early", 8)
    assert slots.room("east") == 0
    assert slots.room("home") <= 0


def test_no_account_has_room_while_every_slot_has_a_message_that_is_due():
    slots = Slots(32)
    hold(slots, "home", "due", 32)
    assert slots.room("home") == slots.room("east") == 0
