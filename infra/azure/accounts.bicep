// A name has room for 24 characters, so the number takes the place of the last two of `unique`.
@export()
@description('The names of the storage accounts: home, then those that end in 02, 03 and so on.')
func accountNames(name string, unique string, count int) string[] =>
  map(range(1, count), n => n == 1 ? '${name}${unique}' : '${name}${take(unique, 11)}${padLeft(n, 2, '0')}')

@export()
@description('Each of these Azure queues in each account, beginning with those of home.')
func inEveryAccount(accounts string[], queues string[]) object[] =>
  flatten(map(accounts, account => map(queues, queue => { account: account, queue: queue })))
