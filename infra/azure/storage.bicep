metadata description = 'Storage accounts with shared keys off, and the identity that nodes sign in as.'

import { accountNames } from 'accounts.bicep'

@description('Begins the name of each resource.')
@minLength(3)
@maxLength(11)
param name string = 'tablecron'

@description('The managed identity to create.')
param identityName string = '${name}-nodes'

param location string = resourceGroup().location

@description('Standard_ZRS outlasts the loss of a zone, in regions that have zones.')
@allowed(['Standard_LRS', 'Standard_ZRS'])
param sku string = 'Standard_LRS'

@description('Storage accounts, home included. Run the output `addAccounts` after raising it.')
@minValue(1)
@maxValue(16)
param accountCount int = 1

var dataRoles = [
  '0a9a7e1f-b9d0-4cc4-a60d-0319b160aaa3' // Storage Table Data Contributor
  '974c5e8b-45b9-4653-ba55-5f855dd0fb88' // Storage Queue Data Contributor
  'ba92f5b4-2d11-453d-a403-e96b0029c9fe' // Storage Blob Data Contributor
]

var names = accountNames(name, uniqueString(resourceGroup().id), accountCount)

resource accounts 'Microsoft.Storage/storageAccounts@2023-05-01' = [
  for accountName in names: {
    name: accountName
    location: location
    kind: 'StorageV2'
    sku: { name: sku }
    properties: {
      allowSharedKeyAccess: false
      allowBlobPublicAccess: false
      defaultToOAuthAuthentication: true
      minimumTlsVersion: 'TLS1_2'
      supportsHttpsTrafficOnly: true
    }
  }
]

resource identity 'Microsoft.ManagedIdentity/userAssignedIdentities@2023-01-31' = {
  name: identityName
  location: location
}

var wanted = flatten(map(range(0, accountCount), index => map(dataRoles, role => { index: index, role: role })))

resource grants 'Microsoft.Authorization/roleAssignments@2022-04-01' = [
  for each in wanted: {
    name: guid(accounts[each.index].id, identity.id, each.role)
    scope: accounts[each.index]
    properties: {
      principalId: identity.properties.principalId
      principalType: 'ServicePrincipal'
      roleDefinitionId: subscriptionResourceId('Microsoft.Authorization/roleDefinitions', each.role)
    }
  }
]

output account string = names[0]
output accounts string[] = names
output addAccounts string[] = map(skip(names, 1), added => 'tablecron accounts add ${added}')
output endpoints { table: string, queue: string, blob: string } = {
  table: accounts[0].properties.primaryEndpoints.table
  queue: accounts[0].properties.primaryEndpoints.queue
  blob: accounts[0].properties.primaryEndpoints.blob
}
output identityId string = identity.id
output clientId string = identity.properties.clientId
